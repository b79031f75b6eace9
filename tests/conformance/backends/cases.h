/* The one list of cases that every back end is held to. */
#ifndef RECURD_TESTS_CASES_H
#define RECURD_TESTS_CASES_H

#include "engine/backend/selftest/test_graph.h"

#define MAX_CASE_INPUTS 6

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the list reads best
struct op_case {
    const char *operation;
    int input_count;
    struct shape shapes[MAX_CASE_INPUTS];
    struct attribute attributes[MAX_ATTRIBUTES];
    float spread, centre; /* of the float inputs; a spread of 0 means 1 */
    bool whole_numbers;   /* round them */
    int32_t ids[2];       /* the least and the greatest int32 input; 0, 1, 2, 0, ... if equal */
    /* Optional: gives element i of a float input another value than the one drawn. */
    float (*adjust)(uint32_t input, int32_t i, float drawn);
    bool is_flat;            /* its gradient is zero by definition */
    bool has_one_derivative; /* its gradient cannot be differentiated */
    uint32_t fixed_inputs;   /* bits: inputs whose gradient is not asked for */
    uint32_t unused;         /* bits: results that nothing reads */
};

#define MAX_CASES 1024
#define ADD(...) (*end++ = (struct op_case){__VA_ARGS__})

/* Returns how many it wrote. */
size_t list_cases(struct op_case cases[MAX_CASES]);
struct op_case *add_convolution_cases(struct op_case *end);
struct op_case *add_attention_cases(struct op_case *end);
struct op_case *add_numerics_cases(struct op_case *end);
struct op_case *add_ctc_cases(struct op_case *end);
struct op_case *add_recurrent_cases(struct op_case *end);

/* Sets an input of the case's graph, and copies it to `copy`. Those after the case's own stay. */
void draw_case_input(const struct op_case *op, struct test_graph *test, uint32_t input,
                     double *copy);
/* It passes over a case that is large or flat. */
void check_second_derivatives(struct backend *backend, const struct op_case *op);

/* cmocka tests whose state is the back end. updates.c: operations that have a state or are random.
 */
void optimizers_follow_their_formulas(void **state);
void a_written_optimizer_trains_and_halts(void **state);
void totals_keep_what_rounding_would_lose(void **state);
void updates_see_the_variables_as_the_step_found_them(void **state);
void a_non_finite_step_changes_nothing_until_cleared(void **state);
void dropout_repeats_and_has_the_right_rate(void **state);
void adam_halts_before_its_variance_overflows(void **state);
void awkward_graphs_give_the_right_numbers(void **state);
void a_held_step_equals_a_whole_one(void **state);

/* corners.c: what finite differences and finite inputs cannot show. */
void lengths_give_shapes(void **state);
void ties_and_corners_have_their_gradients(void **state);
void special_numbers_come_through(void **state);
void sent_ids_are_checked_where_they_lie(void **state);
void computed_ids_out_of_range_halt_the_step(void **state);
void integers_are_exact_or_halt_the_step(void **state);
void huge_tensors_are_clipped_by_their_norm(void **state);
void many_parts_are_joined_in_order(void **state);
void a_microbatch_draws_the_numbers_of_the_whole(void **state);

/* compositions.c */
void random_compositions_match_the_reference(void **state);

#endif
