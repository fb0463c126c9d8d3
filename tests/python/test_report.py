"""The page that `yoke report` draws."""

import json
import math
import re
from html.parser import HTMLParser

from pytest import approx
from support import Yoke, random_rows

ROWS = random_rows(8, longest=12)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def find(self, kind):
        return [attributes for _, attributes in self.elements if attributes.get("class") == kind]


def test_runs_are_overlaid(yoke, tiny):
    name = "<script>alert('&amp;')</script>"
    options = {"max_steps": 6, "save_steps": 3, "learning_rate": 1e-2}
    first = yoke.train(tiny, ROWS, run_name=name, eval_strategy="steps", do_eval=True, **options)
    second = yoke.train(tiny, ROWS, **options)
    (second.folder / "trainer_state.json").unlink()  # as if it were still running
    page = Page(yoke("report", first.folder, second.folder).stdout)

    assert {name, str(second.folder), "Loss", "Learning rate", "Gradient norm"} <= set(page.texts)
    assert not any(tag == "script" or {"src", "href"} & set(rest) for tag, rest in page.elements)
    counts = [len(page.find(kind)) for kind in ("line", "line dashed", "checkpoint", "best")]
    assert counts == [2 * 4, 1, 2 * 2 * 4, 4]
    heights = [int(pair.split(",")[1]) for pair in page.find("line")[0]["points"].split()]
    losses = first.logged("loss")
    scale = (heights[-1] - heights[0]) / (losses[-1] - losses[0])
    assert scale < 0
    assert heights == approx([heights[0] + scale * (loss - losses[0]) for loss in losses], abs=2)


def test_long_and_odd_logs(sanitized_dir, tmp_path):
    yoke = Yoke(sanitized_dir / "yoke", tmp_path)

    def draw(log):
        (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": log}))
        html = yoke("report", ".").stdout
        assert not re.search(r"\b(nan|inf)\b", html)
        return html

    assert len(draw([{"step": i, "loss": math.sin(i)} for i in range(100_000)])) < 30_000
    assert "Lower --logging_steps" in draw([{"step": 1, "loss": None}, 3, {"loss": "a"}])
    for values in ([0], [5, 5], [1e-300, 2e-300], [-1e299, 1e299], [1e15, 1e15 + 1]):
        assert "<svg" in draw([{"step": i, "loss": value} for i, value in enumerate(values)])
    assert "give a run's --output_dir" in yoke.error("report", "absent")
    assert "folder is missing" in yoke.error("report")
