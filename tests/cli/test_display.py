from streamhik.cli import display


def test_a_long_stage_tells_its_speed_and_the_time_left(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(display, "monotonic", lambda: now[0])
    with display.stderr_display()("pass 1", 100) as bar:
        for now[0] in (5, 20):
            bar.advance(10, rows=10_000)
        bar.note("gap 1.0e-02")
    assert capsys.readouterr().err.splitlines() == [
        "pass 1: 20%, 01:20 left, 1.00k rows/s",
        "pass 1: 20,000 rows in 20.00 s (1,000 rows/s), gap 1.0e-02",
    ]


def test_names_are_not_read_as_markup(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with display.stderr_display()("[/bold] :smile: a.svm", None):
        pass
    assert "[/bold] :smile: a.svm" in capsys.readouterr().err
