/* Plays the vectors as they are written. It is used as peer.rs is. */
#include "../c/tests/check.h"

enum { SORT, NAME, FORM, TEXT, EXPECTED, FIELDS };

static struct vector {
    char line[256];
    char fields[FIELDS][128];
} vectors[64];
static size_t vector_count;

struct row {
    const char *table;
    cf_key key;
    cf_value value;
};

/* Turns hex into bytes in place, and counts them. */
static size_t from_hex(char *text)
{
    size_t size = strlen(text) / 2;
    for (size_t at = 0; at < size; at++) {
        text[at] = (char)strtol((char[]){text[2 * at], text[2 * at + 1], 0}, NULL, 16);
    }
    return size;
}

static cf_value value_of(const char *form, char *text)
{
    return form[0] == 'j' ? cf_json(text) : (cf_value){form[0] == 'b' ? CF_BYTES : CF_CBOR, text, from_hex(text)};
}

static bool same_value(cf_value a, cf_value b)
{
    return a.form == b.form && a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static cf_key part_of(char *text)
{
    char *rest = text + 2;
    return text[0] == 't'   ? cf_key_text(rest)
           : text[0] == 'b' ? cf_key_bytes(rest, from_hex(rest))
           : text[0] == 'i' ? cf_key_int(strtoll(rest, NULL, 10))
                            : cf_key_uint(strtoull(rest, NULL, 10));
}

static bool same_key(cf_key a, cf_key b)
{
    bool same = a.type == b.type && a.size == b.size && a.integer == b.integer;
    for (size_t at = 0; same && at < a.size; at++) {
        same = a.type == CF_KEY_TUPLE ? same_key(a.parts[at], b.parts[at]) : a.data[at] == b.data[at];
    }
    return same && a.unsigned_integer == b.unsigned_integer;
}

/* Takes the table off the row in its context, if that is the row that it is given. */
static cf_code take_off(cf_key key, const cf_row *stored, void *context)
{
    struct row *row = context;
    row->table = same_key(key, row->key) && same_value(stored->value, row->value) ? NULL : row->table;
    return CF_STOP;
}

static cf_code handle(cf_tx *tx, void *context)
{
    const struct row *row = context;
    if (!row->table) {
        return cf_reject(tx, "rule", cf_json("\"help\""));
    }
    cf_put(tx, row->table, row->key, row->value);
    return cf_accept(tx, row->key.type == CF_KEY_TUPLE ? cf_json("null") : row->value);
}

/* The vector is a copy, since it is decoded in place. */
static void play(cf_store *store, const char *language, bool is_replay, struct vector vector)
{
    char(*fields)[128] = vector.fields;
    char key[300], name[300];
    printf("%s %s", language, vector.line);
    snprintf(key, sizeof key, "%s-%s", fields[SORT], fields[NAME]);
    snprintf(name, sizeof name, "%s-%s", language, fields[NAME]);
    cf_operation operation = {.scope = language, .key = key, .kind = "vector"};
    cf_key parts[4] = {cf_key_text(language)};
    struct row row = {0};
    if (fields[SORT][0] == 'p') {
        operation.payload = value_of(fields[FORM], fields[TEXT]);
    } else if (fields[SORT][0] == 'v') {
        row = (struct row){"values", cf_key_text(name), value_of(fields[FORM], fields[TEXT])};
    } else {
        size_t count = 1;
        for (char *part = strtok(fields[EXPECTED], ","); part; part = strtok(NULL, ",")) {
            parts[count++] = part_of(part);
        }
        row = (struct row){fields[NAME], cf_key_tuple(parts, count), cf_json("true")};
    }

    cf_reply *reply;
    OK(cf_execute(store, &operation, handle, &row, &reply));
    CHECK(reply->replayed == is_replay);
    if (row.table) {
        cf_snapshot *snapshot;
        cf_row *stored;
        OK(cf_take_snapshot(store, &snapshot));
        OK(cf_snapshot_get(snapshot, row.table, row.key, &stored));
        CHECK(stored && same_value(stored->value, row.value));
        CHECK(same_value(reply->result, fields[SORT][0] == 'v' ? row.value : cf_json("null")));
        OK(cf_snapshot_scan(snapshot, row.table, &(cf_range){.start = row.key}, take_off, &row));
        CHECK(!row.table);
        cf_free(stored);
        cf_free(snapshot);
    } else {
        CHECK(from_hex(fields[EXPECTED]) == 32 && memcmp(reply->fingerprint, fields[EXPECTED], 32) == 0);
        CHECK(reply->outcome == CF_REJECTED && same_value(reply->help, cf_json("\"help\"")));
    }
    cf_free(reply);
}

int main(int argc, char **argv)
{
    cf_table tables[64];
    cf_options options = {.tables = tables};
    FILE *file = fopen(argv[2], "r");
    for (struct vector *next = vectors; fgets(next->line, sizeof next->line, file); next = vectors + vector_count) {
        char(*fields)[128] = next->fields;
        vector_count += sscanf(next->line, "%127[^#\t]\t%127[^\t]\t%127[^\t]\t%127[^\t]\t%127[^\n]", fields[0], fields[1],
                               fields[2], fields[3], fields[4]) == FIELDS;
        /* Only the store's first writer needs to declare a form. */
        if (argc == 3 && strcmp(fields[FORM], "declared") == 0) {
            tables[options.table_count++] = (cf_table){.name = fields[NAME], .key_form = fields[TEXT]};
        }
    }
    fclose(file);

    cf_store *store;
    OK(cf_open(argv[1], &options, &store));
    for (size_t at = 0; at < vector_count; at++) {
        bool has_played = false;
        for (int language = 3; language < argc; language++) {
            play(store, argv[language], true, vectors[at]);
            has_played |= strcmp(argv[language], "c") == 0;
        }
        if (!has_played) {
            play(store, "c", false, vectors[at]);
        }
    }
    OK(cf_close(store));
    cf_free(store);
    return 0;
}
