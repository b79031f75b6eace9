"""Attention and CTC give the results of the whole batch when that is split."""

from test_microbatching import assert_split_is_whole, cap, capped, op  # noqa: F401

HEADS = [
    op("expand_dims", "cubes", name="heads", axis=2),
    op("expand_dims", "cube", name="shared bias", axis=0),
    op("mean", "shared bias", name="bias of pairs", axes=[1], keepdims=1),
    op("expand_dims", "mask", name="row of keys", axis=1),
    op("expand_dims", "row of keys", name="mask of keys", axis=1),
]
LENGTHS = [op("max", "ids", name="lengths", axes=[1])]
CASES = {
    "attention": [
        *HEADS,
        op(
            "attention",
            *("heads", "heads", "heads", "bias of pairs", "step", "mask of keys"),
            dropout=0.3,
            seed=5,
        ),
    ],
    "ctc_loss": [
        *LENGTHS,
        op("argmax", "ids", name="places", axis=1),
        op("constant", name="one", value=1, dtype="int32"),
        op("maximum", "ids", "one", name="labels"),
        op("ctc_loss", "cubes", "labels", "places", "lengths", zero_infinity=1),
    ],
    "ctc_greedy_decode": [*LENGTHS, op("ctc_greedy_decode", "cubes", "lengths")],
    "ctc_beam_decode": [*LENGTHS, op("ctc_beam_decode", "cubes", "lengths", beam_width=2)],
}


def test_they_run_in_parts(wire, capped, cap):  # noqa: F811
    assert_split_is_whole(wire, capped, cap, CASES, "y")
