from staer_hardware.toolchain import load_library


def test_c_that_does_not_compile_is_reported_and_a_missing_compiler_is_not(
    tmp_path, monkeypatch, caplog
):
    source = tmp_path / "kernel.c"
    source.write_text("int answer(void) { return 42; }")
    assert load_library(source).answer() == 42
    source.write_text("int answer(void) { return undeclared; }")
    assert load_library(source) is None
    assert "kernel.c can't be built" in caplog.text and "undeclared" in caplog.text

    caplog.clear()
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    assert load_library(source) is None
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
