from operator_table import PAGE, with_current_table


def test_the_manuals_table_says_what_each_target_takes():
    page = PAGE.read_text(encoding="utf-8")
    assert page.count("| yes ") > 50 and page.count("| – ") > 30
    assert with_current_table(page) == page, "run: python tests/operator_table.py"
