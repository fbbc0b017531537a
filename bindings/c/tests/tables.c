/* Rows, scans and snapshots. */
#include "shop.h"

static cf_code fill(cf_tx *tx, void *context)
{
    static const char *const METERS[] = {"a", "a", "a", "ab", "b"};
    (void)context;
    for (int at = 0; at < 5; at++) {
        char value[] = {(char)('0' + at), 0};
        cf_key parts[] = {cf_key_text(METERS[at]), cf_key_int(at - 1)};
        OK(cf_put(tx, "readings", cf_key_tuple(parts, 2), cf_json(value)));
    }
    return CF_OK;
}

/* Appends the row's value to the text in its context, and stops at four. */
static cf_code append(cf_key key, const cf_row *row, void *text)
{
    (void)key;
    return strlen(strcat(text, row->value.data)) < 4 ? CF_OK : CF_STOP;
}

static bool scans(const char *table, const cf_range *range, const char *expected)
{
    char text[8] = "";
    cf_snapshot *snapshot;
    OK(cf_take_snapshot(store, &snapshot));
    OK(cf_snapshot_scan(snapshot, table, range, append, text));
    cf_free(snapshot);
    return strcmp(text, expected) == 0;
}

static void a_scan_goes_by_prefix_and_bounds_from_either_end(void)
{
    cf_key zero[] = {cf_key_text("a"), cf_key_uint(0)};
    CHECK(scans("readings", NULL, ""));
    OK(cf_write(store, fill, NULL));
    CHECK(scans("readings", NULL, "0123"));
    CHECK(scans("readings", &(cf_range){.reverse = true}, "4321"));
    CHECK(scans("readings", &(cf_range){.prefix = cf_key_text("a")}, "012"));
    CHECK(scans("readings", &(cf_range){.start = cf_key_tuple(zero, 2), .stop = cf_key_text("b")}, "123"));
    CHECK(scans("readings", &(cf_range){.stop = cf_key_tuple(zero, 2), .reverse = true}, "0"));
}

static cf_code move_row(cf_key key, const cf_row *row, void *tx)
{
    CHECK(key.type == CF_KEY_TUPLE && key.size == 2 && key.parts[1].type == CF_KEY_INT);
    OK(cf_put(tx, "moved", key.parts[1], row->value));
    return cf_remove(tx, "readings", key);
}

static cf_code move_and_prune(cf_tx *tx, void *context)
{
    (void)context;
    OK(cf_scan(tx, "readings", &(cf_range){.prefix = cf_key_text("a")}, move_row, tx));
    return cf_remove_range(tx, "readings", &(cf_range){.start = cf_key_text("b")});
}

static void a_visitor_may_write_and_a_snapshot_does_not_see_it(void)
{
    OK(cf_write(store, fill, NULL));
    cf_snapshot *before;
    OK(cf_take_snapshot(store, &before));
    OK(cf_write(store, move_and_prune, NULL));
    CHECK(scans("readings", NULL, "3") && scans("moved", NULL, "012"));
    char text[8] = "";
    OK(cf_snapshot_scan(before, "readings", NULL, append, text));
    SAME(text, "0123");
    cf_free(before);
}

static cf_code put(cf_tx *tx, void *value)
{
    return cf_put(tx, "values", cf_key_uint(7), *(cf_value *)value);
}

static cf_code read_back(cf_row **row)
{
    cf_snapshot *snapshot;
    OK(cf_take_snapshot(store, &snapshot));
    cf_code code = cf_snapshot_get(snapshot, "values", cf_key_int(7), row);
    cf_free(snapshot);
    return code;
}

static void a_value_reads_back_in_its_form(void)
{
    const cf_value VALUES[][2] = {
        {cf_json("[ 1.0, -0, 1e2, \"\\u0000\\\"\", {} ]"), cf_json("[1.0,-0.0,100.0,\"\\u0000\\\"\",{}]")},
        {cf_json("0.10000000000000001"), cf_json("0.1")},
        {cf_bytes(NULL, 0), cf_bytes("", 0)},
        {cf_bytes("\xff\0", 2), cf_bytes("\xff\0", 2)},
        {{CF_NOTHING, NULL, 0}, cf_json("null")},
        /* JSON has no form for a map whose key is a number. */
        {{CF_CBOR, "\xa1\x01\x02", 3}, {CF_CBOR, "\xa1\x01\x02", 3}},
        {{CF_CBOR, "\x9f\x01\xff", 3}, cf_json("[1]")},
    };
    for (size_t at = 0; at < COUNT(VALUES); at++) {
        cf_value given = VALUES[at][0], expected = VALUES[at][1];
        cf_row *row;
        OK(cf_write(store, put, &given));
        OK(read_back(&row));
        CHECK(row->value.form == expected.form && row->value.size == expected.size && row->revision == at + 1);
        CHECK(memcmp(row->value.data, expected.data, expected.size + 1) == 0);
        cf_free(row);
    }
}

static void a_declared_table_has_its_form_and_version(void)
{
    cf_table table = {.name = "values", .key_form = "u8", .version = 2};
    cf_value value = cf_json("1");
    cf_row *row;
    reopen(&(cf_options){.tables = &table, .table_count = 1});
    OK(cf_write(store, put, &value));
    OK(read_back(&row));
    CHECK(row->version == 2);
    cf_free(row);

    reopen(NULL);
    FAILS(read_back(&row), CF_NEWER, "version 2, not 1");
    FAILS(cf_write(store, put, &value), CF_NEWER, "version 2, not 1");
    table.key_form = "i64";
    reopen(&(cf_options){.tables = &table, .table_count = 1});
    FAILS(read_back(&row), CF_UNREADABLE, "\"u8\"");
}

/* Gives three rows out of order. Its context has how many it has given, and the code to end with. */
static cf_code next_row(cf_key *key, cf_value *value, void *context)
{
    static const char *const KEYS[] = {"b-2", "b-1", "a"}, *const VALUES[] = {"3", "2", "1"};
    int *state = context;
    if (state[0] == 3) {
        return state[1];
    }
    *key = cf_key_text(KEYS[state[0]]);
    *value = cf_json(VALUES[state[0]++]);
    return CF_OK;
}

static void a_table_is_replaced_whole_or_not_at_all(void)
{
    OK(run(operation("a", "9"), add, "9"));
    FAILS(cf_replace_table(store, "stock", next_row, (int[]){0, 5}), CF_APPLICATION, "returned 5");
    CHECK(scans("stock", NULL, "9"));
    OK(cf_replace_table(store, "stock", next_row, (int[]){0, CF_STOP}));
    CHECK(scans("stock", NULL, "123") && scans("stock", &(cf_range){.prefix = cf_key_text("b-")}, "23"));
}

int main(void)
{
    void (*const tests[])(void) = {
        a_scan_goes_by_prefix_and_bounds_from_either_end,
        a_visitor_may_write_and_a_snapshot_does_not_see_it,
        a_value_reads_back_in_its_form,
        a_declared_table_has_its_form_and_version,
        a_table_is_replaced_whole_or_not_at_all,
    };
    return run_tests(tests, COUNT(tests));
}
