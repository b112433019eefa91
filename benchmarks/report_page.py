"""What a report of 10,000 differing results costs to write, and to use in Chromium.

Run it from the checkout: PYTHONPATH=tests python benchmarks/report_page.py
"""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from specparity.reporting.documents import write_documents
from support.documents import large_document, typed

with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    folder, document = Path(name), typed(large_document(cells=20, results_each=500))
    start = time.process_time()
    write_documents(document, folder)
    print(f"writing: {time.process_time() - start:.1f} CPU s")
    for path in sorted(folder.iterdir()):
        print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB")

    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
    page = browser.new_page()
    page.set_default_timeout(300_000)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    steps = {
        "opening": lambda: page.goto((folder / "report.html").as_uri()),
        "filtering": lambda: page.locator("#words").fill("case-4"),
    }
    spent = 0.0
    for step, act in steps.items():
        act()
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        metrics = {item["name"]: item["value"] for item in session.send("Performance.getMetrics")["metrics"]}
        print(f"{step}: {metrics['TaskDuration'] - spent:.2f} CPU s of the page's main thread")
        spent = metrics["TaskDuration"]
