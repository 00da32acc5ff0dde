"""The shipped checkpoint, on its real subject."""

from pathlib import Path

from unweave.pcd.bank import load_bank

ROOT = Path(__file__).parents[1]


def test_the_cards_snippet_runs_and_the_pcd_reads_held_out_attributes(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    card, names = (ROOT / "hub_cards" / "pcd-smollm2-135m" / "README.md").read_text(), {}
    exec(card.split("```python")[1].split("```")[0], names)
    assert "bee" in capsys.readouterr().out

    rows = [row for row in load_bank().draw_split("validation", 24) if row.group == "in_span/held_out"]
    results = names["model"].explain(
        *([getattr(row, key) for row in rows] for key in ("messages", "question", "choices"))
    )
    assert sum(result.answer == row.answer for result, row in zip(results, rows, strict=True)) >= 20  # chance is 6
