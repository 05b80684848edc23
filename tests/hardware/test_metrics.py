import pytest

from staer_hardware.evaluate import add_row, summarise

# ELASTIC's Table 1, transposed.
A = [
    [99.00],
    [59.86, 91.66],
    [58.80, 16.64, 94.20],
    [53.06, 17.67, 38.60, 96.86],
    [24.64, 14.13, 38.26, 66.97, 97.10],
]
B = [
    [99.00],
    [93.88, 91.66],
    [56.31, 85.01, 94.20],
    [57.93, 10.55, 89.93, 96.86],
    [47.24, 15.36, 24.96, 84.73, 97.10],
]


@pytest.mark.parametrize(("matrix", "faa", "forgetting"), [(A, 48.22, 59.43), (B, 53.878, 52.3575)])
def test_elastics_table(matrix, faa, forgetting):
    summary = summarise(matrix)
    assert (summary["faa"], summary["forgetting"]) == pytest.approx((faa, forgetting))


def test_forgetting_is_from_the_best_and_transfer_from_the_first():
    summary = summarise([[80], [90, 70], [60, 75, 90]])
    assert summary["forgetting"] == (30 + 0) / 2
    assert summary["backward_transfer"] == (-20 + 5) / 2
    assert summary["mean_incremental_accuracy"] == pytest.approx((80 + 80 + 75) / 3)


def test_tasks_that_were_not_scored_are_left_out():
    summary = add_row(None, [None, 50.0, 70.0])
    assert summary["matrix"] == [[None], [None, None], [None, 50, 70]]
    assert (summary["faa"], summary["backward_transfer"]) == (60, None)
