from tests.cli.settings_page import PAGE, render


def test_the_settings_page_is_current():
    assert PAGE.read_text() == render(), "Run: make settings"
