"""Runs some code in a cluster's processes before their brokers start, as if the product had it."""


def patch_brokers(monkeypatch, tmp_path, code):
    """For clusters that start from now on."""
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)  # which the launcher passes on
