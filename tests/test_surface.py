"""What a released version offered, every later one offers. More may be added."""

import surface


def test_every_released_name_parameter_flag_and_key_is_still_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    today = {*surface.python_facts(), *surface.flag_facts(), *surface.json_facts()}
    assert sorted(surface.released() - today) == []
