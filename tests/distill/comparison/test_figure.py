from distill.comparison import report


def test_negative_returns_are_in_view_and_the_close_up_leaves_out_far_arms(monkeypatch, tmp_path):
    def arm(name, *ends):
        runs = [{"curve": {"steps": [0, 9], "validation_return": [-90, end]}} for end in ends]
        return {"name": name, "label": name, "runs": runs}

    teacher = {"name": "teacher", "player": "scripted", "return": {"mean": -10}}
    arms, drawn = [arm("scratch", -89, -11), arm("ours", -12, -13)], []
    monkeypatch.setattr(report, "save_figure", lambda _, figure: drawn.extend(figure.axes))
    report._draw(tmp_path, {"task": "T", "seeds": [0, 1], "teachers": [teacher], "arms": arms})
    whole, close = drawn
    assert whole.get_ylim()[0] < -90
    assert close.get_ylim() == (-12.75, -9.75)
    assert close.get_legend_handles_labels()[1] == ["Teacher (scripted)", "ours"]
