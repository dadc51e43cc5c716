"""Takes docs/page.png, in about a minute: `python -m tests.ui.screenshot`, on an idle machine."""

from pathlib import Path

from kafkalite import Cluster
from kafkalite.ui import serving
from tests.ui.browser import chromium

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "page.png"


def main():
    with Cluster() as cluster, serving(cluster.grpc_servers, cluster=cluster) as link, chromium() as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.goto(link)
        page.get_by_role("button", name="Start sample traffic").click()
        page.wait_for_timeout(50_000)
        page.locator(".actions .suggested").click()
        page.mouse.move(0, 0)
        page.wait_for_timeout(6000)
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
