"""What a visitor does on the page, and sees there."""


def button(page, broker, label):
    return page.locator(f"#broker-{broker}").get_by_role("button", name=label, exact=True)


def press(page, broker, label):
    button(page, broker, label).click()


def open_tab(page, name):
    page.get_by_role("navigation").get_by_text(name).click()


def visit(page, link, query):
    page.goto(link.replace("#", f"?{query}#"))


def shown_values(page):
    return page.locator("#record-list td.value > div:first-child")


def search(page, **fields):
    for label, text in fields.items():
        page.locator("#record-form").get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Search").click()
