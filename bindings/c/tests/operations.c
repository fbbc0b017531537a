/* Operations, batches and the store as a whole. */
#include "shop.h"

static void a_retry_replays_and_another_intent_is_a_mismatch(void)
{
    cf_operation first = operation("a", "{\"item\":\"bolt\",\"count\":3}");
    cf_operation retry = operation("a", " { \"count\": 3.0, \"item\": \"\\u0062olt\" } ");
    cf_reply *answer, *replay;
    OK(cf_execute(store, &first, add, "3", &answer));
    OK(run(operation("b", "4"), add, "4"));
    reopen(NULL);
    OK(cf_execute(store, &retry, add, "3", &replay));

    CHECK(!answer->replayed && replay->replayed && replay->outcome == CF_ACCEPTED && replay->revision == 1);
    SAME(answer->result.data, "3");
    SAME(replay->result.data, "3");
    CHECK(answer->epoch == replay->epoch && answer->recorded_at_ms == replay->recorded_at_ms);
    FAILS(run(operation("a", "4"), add, "4"), CF_MISMATCH, "different intent");
    CHECK(cf_error_retry() == CF_RETRY_NEVER && runs == 2 && bolts() == 7);
    cf_free(answer);
    cf_free(replay);
}

static cf_code decide(cf_tx *tx, size_t index, void *context)
{
    static const char *const RESOLUTIONS[] = {"keep", "drop"};
    (void)context;
    if (index == 0 || index > 3) {
        return add(tx, "1");
    }
    OK(cf_put(tx, "stock", cf_key_text("bolt"), cf_json("1000")));
    return index == 1   ? cf_reject(tx, "too-many", cf_json("{\"most\": 5}"))
           : index == 2 ? cf_needs_review(tx, cf_json("1"), cf_bytes("\0\1", 2), RESOLUTIONS, 2)
                        : 99;
}

static void each_operation_of_a_batch_has_its_own_answer(void)
{
    const char *rejected = "1";
    cf_operation batch[] = {operation("0", "0"), operation("1", "1"), operation("2", "2"),    operation("3", "3"),
                            operation("4", "{"), operation(NULL, "5"), operation("6", "6"), operation("7", "7")};
    batch[6].after = &rejected;
    batch[6].after_count = 1;
    for (int round = 0; round < 2; round++) {
        cf_answers *all;
        OK(cf_execute_batch(store, batch, COUNT(batch), decide, NULL, &all));
        const cf_answer *answers = all->answers;
        const cf_code codes[] = {CF_OK, CF_OK, CF_OK, CF_APPLICATION, CF_INVALID, CF_INVALID, CF_NOT_ATTEMPTED, CF_OK};
        CHECK(all->count == COUNT(codes));
        for (size_t at = 0; at < all->count; at++) {
            CHECK(answers[at].code == codes[at]);
            CHECK(codes[at] == CF_OK ? answers[at].reply->replayed == round : !answers[at].reply);
        }
        CHECK(answers[1].reply->outcome == CF_REJECTED && answers[1].reply->revision == 0);
        SAME(answers[1].reply->rule, "too-many");
        SAME(answers[1].reply->help.data, "{\"most\":5}");
        const cf_reply *review = answers[2].reply;
        CHECK(review->outcome == CF_NEEDS_REVIEW && review->resolution_count == 2);
        CHECK(review->between.form == CF_BYTES && review->between.size == 2 && review->between.data[1] == 1);
        SAME(review->resolutions[1], "drop");
        SAME(answers[3].message, "the callback returned 99");
        CHECK(answers[3].retry == CF_RETRY_LATER);
        SAME(answers[5].message, "invalid key: it is NULL");
        SAME(answers[7].reply->result.data, "2");
        cf_free(all);
    }
    CHECK(runs == 2 && bolts() == 2 && state("3") == CF_STATE_NOT_SEEN);

    cf_operation resolution = operation("8", "8");
    resolution.resolves = "2";
    OK(run(resolution, add, "1"));
    cf_status *status;
    OK(cf_get_status(store, "shop", "2", &status));
    CHECK(status->state == CF_STATE_RECORDED && status->reply->outcome == CF_NEEDS_REVIEW && !status->claim);
    SAME(status->resolved_by, "8");
    cf_free(status);
}

static void a_new_release_replays_old_receipts_and_an_old_one_is_told_of_new_ones(void)
{
    OK(run(operation("old", "3"), add, "3"));
    cf_operation retry = operation("old", "{\"count\": 3}");
    retry.payload_version = retry.result_version = 2;
    retry.older_payload = cf_json("3");
    FAILS(run(retry, add, "3"), CF_INVALID, "no version");
    retry.older_payload_version = 1;
    cf_reply *reply;
    OK(cf_execute(store, &retry, add, "3", &reply));
    CHECK(reply->replayed && reply->result_version == 1);
    cf_free(reply);

    cf_operation newer = operation("new", "1");
    newer.result_version = 2;
    OK(run(newer, add, "1"));
    FAILS(run(operation("new", "1"), add, "1"), CF_NEWER, "version 2, not 1");
    CHECK(runs == 2);
}

static void the_policy_is_kept_and_applied(void)
{
    cf_retention_rule rule = {.kind = "add", .window_ms = CF_UNLIMITED};
    cf_policy policy = {.window_ms = 3600000, .disk_budget_bytes = 8 << 20, .rules = &rule, .rule_count = 1};
    reopen(&(cf_options){.policy = &policy, .memory_bytes = 8 << 20});
    /* Neither a later open without it nor an initial policy changes it. */
    reopen(&(cf_options){.initial_policy = &(cf_policy){.disk_budget_bytes = 9 << 20}});
    cf_health *health;
    OK(cf_get_health(store, &health));
    CHECK(health->disk_budget_bytes == 8 << 20 && health->concern_count == 0);
    SAME(health->condition, "running");
    cf_free(health);

    OK(cf_vouch_for_date(store));
    cf_operation stale = operation("stale", "1");
    stale.issued_at_ms = 1600000000000;
    stale.kind = "other";
    FAILS(run(stale, add, "1"), CF_EXPIRED, "past the retention window");
    stale.kind = "add";
    OK(run(stale, add, "1"));

    reopen(&(cf_options){.policy = &(cf_policy){.require_dated_keys = true, .disk_budget_bytes = CF_UNLIMITED}});
    char key[CF_KEY_SIZE];
    OK(cf_generate_key(store, key));
    FAILS(run(operation("opaque", "1"), add, "1"), CF_INVALID, "only dated keys");
    OK(run(operation(key, "1"), add, "1"));
    OK(cf_get_health(store, &health));
    CHECK(strlen(key) == 36 && bolts() == 2 && health->disk_budget_bytes == -1 && health->first_seen == 1);
    cf_free(health);
}

static void files_are_opened_and_backed_up_as_asked(void)
{
    cf_store *other;
    OK(run(operation("a", "3"), add, "3"));
    FAILS(cf_open("shop.db", NULL, &other), CF_LOCKED, "shop.db");
    CHECK(!other && cf_error_retry() == CF_RETRY_LATER);
    FAILS(cf_open("none.db", &(cf_options){.access = CF_ACCESS_EXISTING}, &other), CF_MISSING, "no such store");

    /* A file's name need not be UTF-8. */
    OK(cf_backup(store, "copy\xff", false));
    FAILS(cf_backup(store, "copy\xff", false), CF_EXISTS, "already exists");
    OK(cf_backup(store, "copy\xff", true));
    OK(cf_close(store));
    FAILS(run(operation("b", "1"), add, "1"), CF_CLOSED, "closed");
    CHECK(cf_error_retry() == CF_RETRY_AFTER_REOPEN);

    cf_free(store);
    OK(cf_open("copy\xff", &(cf_options){.access = CF_ACCESS_READ_ONLY}, &store));
    FAILS(run(operation("b", "1"), add, "1"), CF_READ_ONLY, "read-only");
    CHECK(bolts() == 3 && state("a") == CF_STATE_RECORDED && remove("copy\xff") == 0);
}

int main(void)
{
    void (*const tests[])(void) = {
        a_retry_replays_and_another_intent_is_a_mismatch,
        each_operation_of_a_batch_has_its_own_answer,
        a_new_release_replays_old_receipts_and_an_old_one_is_told_of_new_ones,
        the_policy_is_kept_and_applied,
        files_are_opened_and_backed_up_as_asked,
    };
    return run_tests(tests, COUNT(tests));
}
