import re
from pathlib import Path

import reprise
from other_programs import only_in_full

ROOT = Path(__file__).resolve().parents[2]


@only_in_full
def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, {})
    printed = capsys.readouterr().out
    assert "source='memory'" in printed and "['think', 'speak']" in printed
    assert len(reprise.Audio.read("answer.wav").samples) > 10_000
