import pytest

import support


@pytest.fixture
def manual(trained, faces, tmp_path, monkeypatch):
    """Runs the Python examples under some headings of docs/shipping.md, and returns the names they define."""
    for name, target in [("RUN", trained), ("a.jpg", faces / "person0/00.png"), ("b.jpg", faces / "person0/01.png")]:
        (tmp_path / name).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    text = (support.ROOT / "docs/shipping.md").read_text(encoding="utf-8")

    def run(*headings):
        names = {}
        for heading in headings:
            exec(text.split(f"\n## {heading}\n")[1].split("```python")[1].split("```")[0], names)
        return names

    return run
