from benchmarks import results_tables


def test_the_page_of_tables_is_what_the_result_files_give():
    assert results_tables.PAGE.read_text(encoding="utf-8") == results_tables.page()
