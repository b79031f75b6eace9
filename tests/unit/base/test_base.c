#include "base/text.h"
#include "check.h"

TEST(sizes_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"4096", 4096},      {"512M", 512 * MIB},  {"2g", 2048 * MIB},
                {"2Gi", 2048 * MIB}, {"2GiB", 2048 * MIB}, {" 1.5 GB", 1536 * MIB},
                {"7b", 7},           {"1k", 1024},         {"1T", MIB * MIB}};
    static const char *const bad[] = {"",     "M",    "-1G",   "1e3",      "0x10",    "nan",
                                      "1,5G", "2 GG", "1.2.3", "5 apples", "9999999T"};
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(text_parse_bytes(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(text_parse_bytes(bad[i], &bytes));
    assert_string_equal(text_bytes(1023).text, "1023 bytes");
    assert_string_equal(text_bytes(1536 * MIB).text, "1.5 GiB");
    assert_string_equal(text_bytes(UINT64_MAX).text, "16.0 EiB");
}

TEST(times_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        uint64_t milliseconds;
    } good[] = {{"250ms", 250}, {"3min", 180000}, {"0.5s", 500}, {"5m", 300000}, {"7d", 604800000}};
    uint64_t milliseconds;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(text_parse_milliseconds(good[i].text, &milliseconds));
        assert_int_equal(milliseconds, good[i].milliseconds);
    }
    assert_false(text_parse_milliseconds("5 weeks", &milliseconds));
    assert_false(text_parse_milliseconds("30", &milliseconds));
    assert_false(text_parse_milliseconds("6M", &milliseconds));
    assert_false(text_parse_lifetime("6m", &milliseconds));
    assert_true(text_parse_lifetime("6min", &milliseconds));
    assert_int_equal(milliseconds, 360000);
    assert_false(text_parse_count("18446744073709551616", &milliseconds));
}

TEST(an_error_holds_only_printable_text)
{
    struct error error;
    error_set(&error, ERROR_INVALID, NULL, "%s", "caf\xc3\xa9\n\x1b[1m \xff \xed\xa0\x80 \xc2\x9b");
    assert_string_equal(error.statement, "caf\xc3\xa9??[1m ? ??? ??");
    /* Cutting a long statement must not leave half a character. */
    for (int i = 0; i < 300; i++)
        error_prefix(&error, "%s", "\xe2\x82\xac");
    assert_int_equal(strlen(error.statement), sizeof error.statement - 1);
    assert_true(text_is_printable(error.statement));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_write_them),
        cmocka_unit_test(times_are_read_as_people_write_them),
        cmocka_unit_test(an_error_holds_only_printable_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
