/*
 * Counterfoil, an embedded idempotency store. MIT OR Apache-2.0.
 * cbindgen generates this file from the Rust source, so change that and run `make header`.
 *
 * Errors. A call that can fail returns CF_OK or another cf_code. After a failure, cf_error_message() and
 * cf_error_retry() say more, and every pointer that the call was to give is NULL.
 *
 * Memory. What a call gives through a pointer to a pointer is yours, and you free it with cf_free().
 * Everything else is only lent: your arguments until the call returns, and a callback's arguments until
 * the callback returns. What a struct points to lasts as long as that struct.
 *
 * Arguments. A pointer may be NULL only where that is said, or if it is a `context` or an array of no
 * elements. Strings are UTF-8 and end in a NUL. Zero is the default for every field of a struct.
 *
 * Threads. Any number of threads may use a store, a snapshot or a relay at once. A callback runs on the
 * thread that made the call, and must return: it may not throw, longjmp, be cancelled or yield to another
 * coroutine. A call needs up to 128 KiB of stack. The library's own threads take no signals.
 */

#ifndef COUNTERFOIL_H
#define COUNTERFOIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * An age or a disk budget that has no end.
 */
#define CF_UNLIMITED 18446744073709551615ull

/**
 * The size of a generated key, with its NUL.
 */
#define CF_KEY_SIZE 37

/**
 * Whether the same call can end differently. A retry under the same id is always safe.
 */
typedef enum cf_retry {
  /**
   * No. The arguments, the program or the file must change first.
   */
  CF_RETRY_NEVER,
  /**
   * Yes, after a pause.
   */
  CF_RETRY_LATER,
  /**
   * Yes, once the store has been freed and opened again.
   */
  CF_RETRY_AFTER_REOPEN,
} cf_retry;

/**
 * What a store knows of an id.
 */
typedef enum cf_state {
  /**
   * Nothing with this id has been committed. An attempt may still be on its way.
   */
  CF_STATE_NOT_SEEN,
  /**
   * It has a receipt.
   */
  CF_STATE_RECORDED,
  /**
   * It has a claim whose lease is running.
   */
  CF_STATE_PROCESSING,
  /**
   * It has a claim whose work may or may not have been done.
   */
  CF_STATE_OUTCOME_UNKNOWN,
  /**
   * It is too old for the store to tell, and will not run.
   */
  CF_STATE_EXPIRED,
} cf_state;

/**
 * Hands out a store's effects: at least once, and in the order of their commits within each lane. It keeps
 * the store open. A store has one at a time.
 */
typedef struct cf_relay cf_relay;

/**
 * The tables as one commit left them. It never waits for a writer. Free it soon, since the space that it
 * sees cannot be reused.
 */
typedef struct cf_snapshot cf_snapshot;

/**
 * An open store.
 */
typedef struct cf_store cf_store;

/**
 * A handler's access to the tables and the outbox. It sees its own writes, which commit with the receipt.
 * If any call on it fails, so does the operation, whatever the handler returns.
 */
typedef struct cf_tx cf_tx;

/**
 * What a key is.
 */
typedef uint32_t cf_key_type;

/**
 * The key of a row. Make one with cf_key_text() or its like. All keys of a table have one form, which it
 * takes from the first that is ever written, unless cf_options declares another.
 */
typedef struct cf_key {
  /**
   * Which of the fields below hold it.
   */
  cf_key_type type;
  /**
   * A string or bytes. In a key that the library gives, a NUL follows them.
   */
  const char *data;
  /**
   * The parts of a tuple.
   */
  const struct cf_key *parts;
  /**
   * The number of bytes or of parts.
   */
  size_t size;
  /**
   * A signed integer.
   */
  int64_t integer;
  /**
   * An unsigned integer.
   */
  uint64_t unsigned_integer;
} cf_key;

/**
 * What the bytes of a value are.
 */
typedef uint32_t cf_form;

/**
 * A payload, a result or a row's value. Make one with cf_json() or cf_bytes().
 */
typedef struct cf_value {
  /**
   * What the bytes are.
   */
  cf_form form;
  /**
   * The bytes. In a value that the library gives, a NUL follows them, so JSON is a C string.
   */
  const char *data;
  /**
   * How many there are, without any NUL.
   */
  size_t size;
} cf_value;

/**
 * CF_OK, or why a call has failed. No number is ever changed or reused. A call that fails has stored
 * nothing, unless its code is CF_COMMIT_UNCERTAIN or CF_NOT_SETTLED.
 */
typedef int cf_code;

/**
 * Whether the file may be created and written.
 */
typedef uint32_t cf_access;

/**
 * What a handler has decided. All three are stored and replayed.
 */
typedef uint32_t cf_outcome;

/**
 * How long the receipts of one kind, one outcome or both are kept.
 */
typedef struct cf_retention_rule {
  /**
   * The kind of operation, or NULL for every kind.
   */
  const char *kind;
  /**
   * The outcome, or 0 for every outcome.
   */
  cf_outcome outcome;
  /**
   * As in cf_policy.
   */
  uint64_t window_ms;
  /**
   * As in cf_policy.
   */
  uint64_t detail_ms;
} cf_retention_rule;

/**
 * What a store keeps, and for how long. It is stored in the file. A field that is zero changes nothing.
 */
typedef struct cf_policy {
  /**
   * How long a retry gets its receipt. After that it gets CF_EXPIRED. Default: 30 days.
   */
  uint64_t window_ms;
  /**
   * How long a receipt keeps its detail. Default: 7 days.
   */
  uint64_t detail_ms;
  /**
   * The bytes that the file may take beside its journal. Default: CF_UNLIMITED.
   */
  uint64_t disk_budget_bytes;
  /**
   * How long a claim's outcome may be unknown before it expires. Default: CF_UNLIMITED.
   */
  uint64_t unknown_outcomes_ms;
  /**
   * Reads the date in every UUIDv7 key, and not only in those of cf_generate_key(). This is for good.
   */
  bool dated_keys;
  /**
   * Refuses new work under a key that has no date, so that the store's size levels off.
   */
  bool require_dated_keys;
  /**
   * Forgets dated keys only by a date that cf_vouch_for_date() has confirmed.
   */
  bool require_vouched_date;
  /**
   * Other ages for some receipts.
   */
  const struct cf_retention_rule *rules;
  /**
   * How many rules there are.
   */
  size_t rule_count;
} cf_policy;

/**
 * Declares a table. Only one that needs a version, or a form of key of its own, has to be declared.
 */
typedef struct cf_table {
  /**
   * Its name.
   */
  const char *name;
  /**
   * The parts of its keys, such as "string,u32": `string`, `bytes`, `uuid`, `time`, `array16` or another
   * length, and `u8` to `i64`. With NULL it has the form of its first key.
   */
  const char *key_form;
  /**
   * The version of the rows that this program writes. It reads older rows with their own version, and
   * gets CF_NEWER for newer ones, which it cannot overwrite either. Default: 1.
   */
  uint32_t version;
} cf_table;

/**
 * Settings for one open of a store. No setting is needed for safety.
 */
typedef struct cf_options {
  /**
   * Default: CF_ACCESS_CREATE.
   */
  cf_access access;
  /**
   * The memory for caches, the index and buffers. A smaller budget costs only speed. Default: 32 MiB.
   */
  size_t memory_bytes;
  /**
   * The size of a new file's journal, from 32 KiB to 256 MiB. Default: 4 MiB.
   */
  uint64_t journal_bytes;
  /**
   * The policy of a store that is created, or NULL. One that exists keeps what an operator has changed.
   */
  const struct cf_policy *initial_policy;
  /**
   * Changes to the policy that are made at every open, or NULL.
   */
  const struct cf_policy *policy;
  /**
   * The tables that are declared.
   */
  const struct cf_table *tables;
  /**
   * How many they are.
   */
  size_t table_count;
  /**
   * The largest payload. Default: 1 MiB.
   */
  size_t max_payload_bytes;
  /**
   * The largest result. Default: 1 MiB.
   */
  size_t max_result_bytes;
  /**
   * The most that one handler may write. Default: 16 MiB.
   */
  size_t max_write_bytes;
  /**
   * Keeps what the `counterfoil` tool needs to say why a retry was refused.
   */
  bool explain_refusals;
  /**
   * Opens a store whose tables a Rust program has migrated, which is otherwise CF_NEWER_SCHEMA.
   */
  bool any_schema;
  /**
   * Makes no socket beside the file, so the tool cannot change the store while this program runs.
   */
  bool no_control_socket;
} cf_options;

/**
 * Decides an operation, with cf_accept(), cf_reject() or cf_needs_review(), and returns CF_OK. If it
 * returns anything else, nothing is stored and a retry runs it afresh. One handler runs at a time, so it
 * should be quick. It may not call its own store.
 */
typedef cf_code (*cf_handler)(cf_tx *tx, void *context);

/**
 * An id and an intent. Only the first four fields are needed.
 */
typedef struct cf_operation {
  /**
   * Whose operation it is: the device, account or tenant that you have authenticated.
   */
  const char *scope;
  /**
   * Names it within that scope. Every retry has the same key.
   */
  const char *key;
  /**
   * What sort of operation it is, such as "stock.take".
   */
  const char *kind;
  /**
   * All that the handler decides by. A retry with another payload is CF_MISMATCH. In JSON, white space,
   * the order of members and the spelling of numbers do not count. Only its fingerprint is stored.
   */
  struct cf_value payload;
  /**
   * Notes to keep with the receipt or the claim, for a person to read.
   */
  struct cf_value detail;
  /**
   * The version of the payload. Default: 1.
   */
  uint32_t payload_version;
  /**
   * The same intent as the release before spelled it, so that its receipts still match.
   */
  struct cf_value older_payload;
  /**
   * The version of that.
   */
  uint32_t older_payload_version;
  /**
   * The version of the result. A replay of a newer one is CF_NEWER. Default: 1.
   */
  uint32_t result_version;
  /**
   * When the intent was made, in milliseconds since 1970, so that stale work is CF_EXPIRED and not run.
   */
  int64_t issued_at_ms;
  /**
   * The key of an operation that needs review and that this one resolves, or NULL.
   */
  const char *resolves;
  /**
   * The key of an operation that this one corrects, or NULL.
   */
  const char *corrects;
  /**
   * The keys of operations that must have been accepted before this one runs.
   */
  const char *const *after;
  /**
   * How many those are.
   */
  size_t after_count;
} cf_operation;

/**
 * As a cf_handler, for the operation at `index` in a batch.
 */
typedef cf_code (*cf_batch_handler)(cf_tx *tx, size_t index, void *context);

/**
 * Some of a table's rows. Where NULL is passed for a range, it means all of them.
 */
typedef struct cf_range {
  /**
   * Only keys that start with these parts. Each must match whole, except that a string or bytes as the
   * key's last part need only start so.
   */
  struct cf_key prefix;
  /**
   * Only keys from this one on. It may have just the first parts of a key.
   */
  struct cf_key start;
  /**
   * Only keys before this one, likewise.
   */
  struct cf_key stop;
  /**
   * Scans from the last row to the first.
   */
  bool reverse;
} cf_range;

/**
 * A row of a table.
 */
typedef struct cf_row {
  /**
   * Its value.
   */
  struct cf_value value;
  /**
   * The revision that last wrote it.
   */
  uint64_t revision;
  /**
   * The version that it was written with. See cf_table.
   */
  uint32_t version;
} cf_row;

/**
 * Is given each row of a scan in turn, with its key. It returns CF_OK to go on, or CF_STOP.
 */
typedef cf_code (*cf_row_visitor)(struct cf_key key, const struct cf_row *row, void *context);

/**
 * Gives a table's next new row and returns CF_OK, or returns CF_STOP when there is none. The key and the
 * value must last until it is called again.
 */
typedef cf_code (*cf_row_source)(struct cf_key *key, struct cf_value *value, void *context);

/**
 * An operation that has begun and has no receipt yet, as it stood when it was read.
 */
typedef struct cf_claim {
  /**
   * The scope of its operation.
   */
  const char *scope;
  /**
   * The key of its operation.
   */
  const char *key;
  /**
   * The kind of its operation.
   */
  const char *kind;
  /**
   * The detail of its operation.
   */
  struct cf_value detail;
  /**
   * Whether its lease was running. If not, its outcome is unknown.
   */
  bool processing;
  /**
   * Whether a handler has reserved something for it, which only another handler can spend or return.
   */
  bool reserved;
  /**
   * What the wall clock read when it began, in milliseconds since 1970.
   */
  int64_t begun_at_ms;
  /**
   * Its fencing token. Within an epoch, a later holder has a higher one.
   */
  uint64_t token;
  /**
   * The epoch of that token.
   */
  uint64_t epoch;
  /**
   * The library's own.
   */
  const void *internal;
} cf_claim;

/**
 * Settles a claim as a cf_handler decides an operation, or with cf_nothing_happened() or cf_expire(). If it
 * calls none of these, the claim stays as it is.
 */
typedef cf_code (*cf_settler)(cf_tx *tx, const struct cf_claim *claim, void *context);

/**
 * Is given each claim in turn, and may call the store. It returns CF_OK to go on, or CF_STOP.
 */
typedef cf_code (*cf_claim_visitor)(const struct cf_claim *claim, void *context);

/**
 * Settings for a relay.
 */
typedef struct cf_relay_options {
  /**
   * How many effects may be out at once, each of another lane. Default: 8.
   */
  size_t concurrency;
  /**
   * The first wait after a failure. Each further one is twice as long. Default: 100 ms.
   */
  uint64_t first_wait_ms;
  /**
   * The longest wait. Default: 30 s.
   */
  uint64_t longest_wait_ms;
  /**
   * Parks an effect once it has failed this often. Default: never.
   */
  uint32_t park_after_attempts;
} cf_relay_options;

/**
 * An effect that a handler has emitted.
 */
typedef struct cf_effect {
  /**
   * A UUID that is the same at every attempt. Send it along, so that the receiver can drop duplicates.
   */
  const char *id;
  /**
   * Its lane.
   */
  const char *lane;
  /**
   * The bytes to send. A NUL follows them.
   */
  const char *body;
  /**
   * How many they are.
   */
  size_t size;
  /**
   * The scope of the operation that emitted it.
   */
  const char *scope;
  /**
   * The key of that operation.
   */
  const char *key;
  /**
   * How many attempts have failed.
   */
  uint32_t attempts;
  /**
   * Why the last one failed or why it is parked, or NULL.
   */
  const char *last_error;
  /**
   * The library's own.
   */
  const void *internal;
} cf_effect;

/**
 * Why an effect was not delivered, which decides what the relay does.
 */
typedef uint32_t cf_failure;

/**
 * Is given each effect in turn, and may call the store. It returns CF_OK to go on, or CF_STOP.
 */
typedef cf_code (*cf_effect_visitor)(const struct cf_effect *effect, void *context);

/**
 * The durable answer to an operation. It is the same every time, but for `replayed`.
 */
typedef struct cf_reply {
  /**
   * What the handler decided.
   */
  cf_outcome outcome;
  /**
   * Whether the receipt was there already, so that no handler ran for this call.
   */
  bool replayed;
  /**
   * The result, if it was accepted.
   */
  struct cf_value result;
  /**
   * The rule that it broke, if it was rejected, and otherwise NULL.
   */
  const char *rule;
  /**
   * What would help to correct it, if it was rejected.
   */
  struct cf_value help;
  /**
   * The state that it assumed, if it needs review.
   */
  struct cf_value base;
  /**
   * What came between that state and the operation, if it needs review.
   */
  struct cf_value between;
  /**
   * What a person may decide, if it needs review.
   */
  const char *const *resolutions;
  /**
   * How many those are.
   */
  size_t resolution_count;
  /**
   * The version that the result was stored with. In a replay it may be older than the operation's.
   */
  uint32_t result_version;
  /**
   * The revision that it took if it was accepted, and otherwise 0.
   */
  uint64_t revision;
  /**
   * What the wall clock read when it was recorded, in milliseconds since 1970.
   */
  int64_t recorded_at_ms;
  /**
   * The SHA-256 fingerprint of its kind and payload.
   */
  uint8_t fingerprint[32];
  /**
   * The epoch that recorded it. A store starts another when it is restored or loses work.
   */
  uint64_t epoch;
} cf_reply;

/**
 * What became of one operation of a batch.
 */
typedef struct cf_answer {
  /**
   * CF_OK, or why it has no reply.
   */
  cf_code code;
  /**
   * The reply, or NULL.
   */
  const struct cf_reply *reply;
  /**
   * What cf_error_message() would say, or an empty string.
   */
  const char *message;
  /**
   * What cf_error_retry() would say.
   */
  enum cf_retry retry;
} cf_answer;

/**
 * The answers to a batch, in the order of its operations.
 */
typedef struct cf_answers {
  /**
   * The answers.
   */
  const struct cf_answer *answers;
  /**
   * How many they are.
   */
  size_t count;
} cf_answers;

/**
 * The status of an id.
 */
typedef struct cf_status {
  /**
   * What the store knows.
   */
  enum cf_state state;
  /**
   * The reply that a retry would get, or NULL.
   */
  const struct cf_reply *reply;
  /**
   * Its claim, or NULL.
   */
  const struct cf_claim *claim;
  /**
   * The key of the operation that has resolved its review, or NULL.
   */
  const char *resolved_by;
  /**
   * If the store has ever lost or forgotten ids, CF_STATE_NOT_SEEN holds only from this time on. Otherwise
   * it is INT64_MIN.
   */
  int64_t not_seen_since_ms;
} cf_status;

/**
 * Something that a person should see to.
 */
typedef struct cf_concern {
  /**
   * A name that never changes: "unavailable", "full", "loss", "parked-effects", "unknown-outcomes",
   * "doubted-date", "blocked-dates", "budget-filling" or "disk-filling".
   */
  const char *name;
  /**
   * A sentence for a log.
   */
  const char *message;
} cf_concern;

/**
 * How a store is faring. A number that cannot be known at present is -1.
 */
typedef struct cf_health {
  /**
   * "running", "limited", "recovering", "full", "halted" or "closed".
   */
  const char *condition;
  /**
   * What waits for a person, the gravest first.
   */
  const struct cf_concern *concerns;
  /**
   * How many those are. A store that has none is well.
   */
  size_t concern_count;
  /**
   * Whether it has met damage since it was opened, repaired or not.
   */
  bool has_seen_damage;
  /**
   * The bytes that its records take.
   */
  int64_t live_bytes;
  /**
   * The bytes that its file takes.
   */
  int64_t disk_bytes;
  /**
   * Its disk budget, or -1 if it has none.
   */
  int64_t disk_budget_bytes;
  /**
   * The room that is left on its filesystem.
   */
  int64_t free_bytes;
  /**
   * How long the oldest effect in the outbox has waited.
   */
  int64_t oldest_effect_ms;
  /**
   * The effects that are parked.
   */
  int64_t parked_effects;
  /**
   * The claims whose outcome is unknown.
   */
  int64_t unknown_outcomes;
  /**
   * The operations that have got a new receipt since it was opened.
   */
  uint64_t first_seen;
  /**
   * The retries that have got their receipt since then.
   */
  uint64_t replays;
  /**
   * The bytes that it has written to its file since then.
   */
  uint64_t bytes_written;
} cf_health;

/**
 * The call has succeeded.
 */
#define CF_OK 0

/**
 * A visitor returns this to end a listing early, which is no failure.
 */
#define CF_STOP -1

/**
 * The id was already used for another kind or payload.
 */
#define CF_MISMATCH 1

/**
 * The id is too old to replay or to run. It may have been applied.
 */
#define CF_EXPIRED 2

/**
 * The id has a claim whose lease is running.
 */
#define CF_PROCESSING 3

/**
 * The id has a claim whose outcome is unknown, and does not run until that is settled.
 */
#define CF_UNSETTLED 4

/**
 * The claim has been completed, released or settled since it was read.
 */
#define CF_SUPERSEDED 5

/**
 * An operation that this one comes after has not been accepted.
 */
#define CF_NOT_ATTEMPTED 6

/**
 * cf_settle_all() has settled all claims but those that the message names.
 */
#define CF_NOT_SETTLED 7

/**
 * An argument breaks a rule: it is NULL, blank, not UTF-8 or not JSON, for example.
 */
#define CF_INVALID 10

/**
 * An argument is past a limit.
 */
#define CF_TOO_LARGE 11

/**
 * A callback has returned something other than CF_OK.
 */
#define CF_APPLICATION 12

/**
 * The library has met a bug of its own, and has contained it.
 */
#define CF_PANICKED 13

/**
 * A handler has called its own store, where it must use its transaction.
 */
#define CF_REENTRANT 14

/**
 * A stored row is sound, but its table has keys of another form.
 */
#define CF_UNREADABLE 15

/**
 * A newer release of the application has written this receipt or row.
 */
#define CF_NEWER 16

/**
 * The disk or the disk budget is full. Retries still get their receipts.
 */
#define CF_FULL 20

/**
 * The store is full because a snapshot has been open for too long.
 */
#define CF_HELD_BY_SNAPSHOT 21

/**
 * Too many operations are waiting.
 */
#define CF_OVERLOADED 22

/**
 * The file is being compacted.
 */
#define CF_BUSY 23

/**
 * The store was opened for reading only.
 */
#define CF_READ_ONLY 24

/**
 * The store has been closed, or the relay stopped.
 */
#define CF_CLOSED 25

/**
 * The store's file has been removed or replaced. Open it again.
 */
#define CF_HALTED 26

/**
 * The store is putting itself right after a failure.
 */
#define CF_RECOVERING 27

/**
 * The commit failed, and may be on disk all the same, whole. Retry under the same id to find out.
 */
#define CF_COMMIT_UNCERTAIN 28

/**
 * This process has inherited the store through fork(). Open it only after the fork, or close it before.
 */
#define CF_FORKED 29

/**
 * The operating system has reported an error.
 */
#define CF_IO 30

/**
 * Stored bytes are not what was written.
 */
#define CF_DAMAGED 31

/**
 * There is no such store, and the options forbid creating it.
 */
#define CF_MISSING 40

/**
 * The file is not a store.
 */
#define CF_NOT_A_STORE 41

/**
 * A later release of Counterfoil has written the file.
 */
#define CF_NEWER_FORMAT 42

/**
 * A Rust program has migrated the store's tables. See `any_schema` in cf_options.
 */
#define CF_NEWER_SCHEMA 43

/**
 * The file would have been overwritten.
 */
#define CF_EXISTS 44

/**
 * Another handle or process has the store open for writing.
 */
#define CF_LOCKED 45

/**
 * Damage has taken ids, whose retries would run again.
 */
#define CF_LOST_IDS 46

/**
 * The file has an older format, and its disk has no room to convert it.
 */
#define CF_NO_ROOM 47

/**
 * There is no key. In a cf_range, this sets no bound.
 */
#define CF_KEY_NONE 0

/**
 * A string, in `data` and `size`.
 */
#define CF_KEY_TEXT 1

/**
 * Bytes, in `data` and `size`. A UUID of Rust's or Python's is its 16 bytes.
 */
#define CF_KEY_BYTES 2

/**
 * A signed integer, in `integer`. A time of Rust's or Python's is its milliseconds since 1970.
 */
#define CF_KEY_INT 3

/**
 * An unsigned integer, in `unsigned_integer`.
 */
#define CF_KEY_UINT 4

/**
 * Several of those, in `parts` and `size`. Rows are ordered by their first part, then their second, and so on.
 */
#define CF_KEY_TUPLE 5

/**
 * There is no value. Where one is needed, this is JSON's null.
 */
#define CF_NOTHING 0

/**
 * JSON text. It reads back without its white space. A number that would have to be rounded is refused.
 */
#define CF_JSON 1

/**
 * Bytes, which are stored and compared as they are.
 */
#define CF_BYTES 2

/**
 * One item of CBOR. You get this only for a value that is neither of the above, as when Rust or Python
 * has stored bytes within a struct, or a map whose keys are numbers.
 */
#define CF_CBOR 3

/**
 * The operation has happened, and its writes and effects have committed.
 */
#define CF_ACCEPTED 1

/**
 * It breaks a rule, and its writes were dropped.
 */
#define CF_REJECTED 2

/**
 * A person has to decide, and its writes were dropped.
 */
#define CF_NEEDS_REVIEW 3

/**
 * Read and write it, and create it if it is missing.
 */
#define CF_ACCESS_CREATE 0

/**
 * Read and write it, if it is there.
 */
#define CF_ACCESS_EXISTING 1

/**
 * Read it as it stands now, even while another process writes it.
 */
#define CF_ACCESS_READ_ONLY 2

/**
 * The receiver is down. Every lane waits, and one effect at a time is tried for as long as it takes.
 */
#define CF_FAILURE_UNREACHABLE 1

/**
 * This effect may get through later. Its lane waits, and the others go on.
 */
#define CF_FAILURE_LATER 2

/**
 * The receiver will never take this effect. It is parked, and its lane waits for a person.
 */
#define CF_FAILURE_REFUSED 3

/**
 * It may be the effect or the receiver, as with HTTP's 502. The relay tries other lanes to find out.
 */
#define CF_FAILURE_AMBIGUOUS 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Why the latest call that failed on this thread did so, in one line. The text lasts until another fails
 * on this thread, and is empty if none has.
 */
const char *cf_error_message(void);

/**
 * Whether a retry of that call can help.
 */
enum cf_retry cf_error_retry(void);

/**
 * Frees something that a call has given through a pointer to a pointer, and does nothing with NULL. What is
 * only lent is const, so that the compiler objects to freeing it. No other thread may be using the thing.
 * Freeing a store closes it, and freeing a relay stops it.
 */
void cf_free(void *thing);

/**
 * A string as a key. It borrows the text.
 */
struct cf_key cf_key_text(const char *text);

/**
 * Bytes as a key. It borrows them.
 */
struct cf_key cf_key_bytes(const void *data, size_t size);

/**
 * A signed integer as a key. It will do for a table with integers of any type, if it fits.
 */
struct cf_key cf_key_int(int64_t integer);

/**
 * An unsigned integer as a key, likewise.
 */
struct cf_key cf_key_uint(uint64_t integer);

/**
 * A tuple as a key. It borrows its parts, which may not be tuples.
 */
struct cf_key cf_key_tuple(const struct cf_key *parts, size_t count);

/**
 * JSON text as a value. It borrows the text, and is checked when it is used.
 */
struct cf_value cf_json(const char *text);

/**
 * Bytes as a value. It borrows them.
 */
struct cf_value cf_bytes(const void *data, size_t size);

/**
 * Accepts the operation with this result.
 */
cf_code cf_accept(cf_tx *tx, struct cf_value result);

/**
 * Rejects the operation for good under a `rule` of yours, with whatever would `help` to correct it.
 */
cf_code cf_reject(cf_tx *tx, const char *rule, struct cf_value help);

/**
 * Leaves the operation to a person, with the `base` that it assumed, what came `between` that and now,
 * and the names of the possible `resolutions`. A later operation `resolves` it.
 */
cf_code cf_needs_review(cf_tx *tx,
                        struct cf_value base,
                        struct cf_value between,
                        const char *const *resolutions,
                        size_t count);

/**
 * Says, in a handler of cf_settle_all(), that the claim's work was not done, so that a retry may run.
 */
cf_code cf_nothing_happened(cf_tx *tx);

/**
 * Says, in a handler of cf_settle_all(), that nobody will find out. Retries get CF_EXPIRED.
 */
cf_code cf_expire(cf_tx *tx);

/**
 * Adds an effect to the outbox, to commit with the handler's writes. A relay then delivers its bytes at
 * least once, after the earlier effects of its `lane`.
 */
cf_code cf_emit(cf_tx *tx, const char *lane, const void *body, size_t size);

/**
 * Gives the store's best date, in milliseconds since 1970. After a boot with no clock, it goes on from the
 * last good one.
 */
cf_code cf_tx_date(cf_tx *tx, int64_t *date_ms);

/**
 * The version of the library, such as "0.2.0".
 */
const char *cf_version(void);

/**
 * Opens the store at `path`, and creates it if it is missing. After a crash this recovers it. `options`
 * may be NULL. One process at a time can have a store open for writing.
 */
cf_code cf_open(const char *path, const struct cf_options *options, cf_store **store);

/**
 * Closes the store, and says whether that went well. Later calls get CF_CLOSED, and the handle must still
 * be freed. Every answer was durable before it was given, so a store that is never closed loses nothing.
 */
cf_code cf_close(cf_store *store);

/**
 * Writes a new key for an operation into `key`, which has room for CF_KEY_SIZE characters. Such a key holds
 * its date, so the store can forget it when it is old, and still refuse its retry. Make it once for an
 * intent, and use it for every attempt.
 */
cf_code cf_generate_key(cf_store *store, char *key);

/**
 * Tells the store that the wall clock is right, as when NTP has just set it.
 */
cf_code cf_vouch_for_date(cf_store *store);

/**
 * Copies the store to `path` while work goes on. The copy appears whole or not at all. A file that is
 * there gives CF_EXISTS, unless `overwrite` is set. `counterfoil restore` puts a backup in place.
 */
cf_code cf_backup(cf_store *store, const char *path, bool overwrite);

/**
 * Runs `handler` if the operation's id is new, and commits its receipt together with its writes. If the id
 * has a receipt for the same intent, that is the reply and nothing runs. A reply is durable before it is
 * given. A rejection is a reply too, so look at its `outcome`.
 */
cf_code cf_execute(cf_store *store,
                   const cf_operation *operation,
                   cf_handler handler,
                   void *context,
                   cf_reply **reply);

/**
 * Executes up to 10,000 operations in order. They share commits, which is many times faster than one by one,
 * but each has its own answer and none undoes another. Each sees the writes of those before it.
 */
cf_code cf_execute_batch(cf_store *store,
                         const struct cf_operation *operations,
                         size_t count,
                         cf_batch_handler handler,
                         void *context,
                         cf_answers **answers);

/**
 * Runs `handler` and commits its writes, with no id and no receipt. This is for work that is safe to repeat,
 * such as seeding or pruning. The handler decides nothing, and emits nothing.
 */
cf_code cf_write(cf_store *store, cf_handler handler, void *context);

/**
 * Gives the row under `key`, or NULL if there is none.
 */
cf_code cf_get(cf_tx *tx, const char *table, struct cf_key key, cf_row **row);

/**
 * Sets the value under `key`. A table exists while it has a row.
 */
cf_code cf_put(cf_tx *tx, const char *table, struct cf_key key, struct cf_value value);

/**
 * Removes the row under `key`, if there is one.
 */
cf_code cf_remove(cf_tx *tx, const char *table, struct cf_key key);

/**
 * Removes all rows in `range`, which here may not be NULL. However many they are, it is one small write.
 */
cf_code cf_remove_range(cf_tx *tx, const char *table, const struct cf_range *range);

/**
 * Shows `visit` the rows in `range`, in the order of their keys. It may use the transaction, and a row that
 * it adds further on is visited too.
 */
cf_code cf_scan(cf_tx *tx, const char *table, const cf_range *range, cf_row_visitor visit, void *context);

/**
 * Takes a snapshot of all that has been committed.
 */
cf_code cf_take_snapshot(cf_store *store, cf_snapshot **snapshot);

/**
 * As cf_get(), in a snapshot.
 */
cf_code cf_snapshot_get(cf_snapshot *snapshot, const char *table, struct cf_key key, cf_row **row);

/**
 * As cf_scan(), in a snapshot. The visitor may call the store.
 */
cf_code cf_snapshot_scan(cf_snapshot *snapshot,
                         const char *table,
                         const cf_range *range,
                         cf_row_visitor visit,
                         void *context);

/**
 * Replaces all rows of a table with those that `next` gives, in any order and any number. Other work goes
 * on meanwhile, and sees the old rows until one commit switches to the new ones.
 */
cf_code cf_replace_table(cf_store *store, const char *table, cf_row_source next, void *context);

/**
 * Claims an operation whose work happens outside the store, such as turning a motor. It gives either a
 * `claim`, which is durable, or the `reply` that the operation has already. The other is NULL.
 *
 * Do the work, and then call cf_complete(), or cf_release() if you are sure that nothing happened. Until the
 * lease ends, a retry gets CF_PROCESSING. If it ends or the program dies first, the outcome is unknown: a
 * retry gets CF_UNSETTLED, and the work is never started again until the claim is settled.
 *
 * `reserve` may be NULL. If it decides the operation, that is the reply. Otherwise its writes commit with the
 * claim, which then ends only with a handler. That handler's writes commit even if it rejects.
 */
cf_code cf_begin(cf_store *store,
                 const cf_operation *operation,
                 uint64_t lease_ms,
                 cf_handler reserve,
                 void *context,
                 cf_claim **claim,
                 cf_reply **reply);

/**
 * Lets the lease of a claim from cf_begin() run for `lease_ms` from now. Zero ends it, which tells retries at
 * once that the outcome is unknown.
 */
cf_code cf_renew(cf_store *store, const cf_claim *claim, uint64_t lease_ms);

/**
 * Ends a claim from cf_begin() with the receipt that `handler` decides. This works after the lease has ended
 * too, unless somebody has settled the claim, which is CF_SUPERSEDED.
 */
cf_code cf_complete(cf_store *store,
                    const cf_claim *claim,
                    cf_handler handler,
                    void *context,
                    cf_reply **reply);

/**
 * Ends a claim from cf_begin() whose work was not done, so that a retry may run. `undo` returns what was
 * reserved, and may be NULL if nothing was.
 */
cf_code cf_release(cf_store *store, const cf_claim *claim, cf_handler undo, void *context);

/**
 * Ends a claim whose outcome is unknown with the receipt that `handler` decides. Its result has the version
 * that the claim began with.
 */
cf_code cf_settle(cf_store *store,
                  const cf_claim *claim,
                  cf_handler handler,
                  void *context,
                  cf_reply **reply);

/**
 * Ends a claim whose outcome is unknown by saying that its work was not done and never will be, so that a
 * retry may run. `undo` is as for cf_release().
 */
cf_code cf_settle_nothing_happened(cf_store *store, const cf_claim *claim, cf_handler undo, void *context);

/**
 * Calls `settle` for every claim whose outcome is unknown, as a daemon does when it starts. One that fails
 * holds up no other, and the call then ends with CF_NOT_SETTLED.
 */
cf_code cf_settle_all(cf_store *store, cf_settler settle, void *context);

/**
 * Shows `visit` every open claim, in no order.
 */
cf_code cf_claims(cf_store *store, cf_claim_visitor visit, void *context);

/**
 * Says what became of an operation, and runs nothing.
 */
cf_code cf_get_status(cf_store *store, const char *scope, const char *key, cf_status **status);

/**
 * Gives the store's health. A store that is failing has one too.
 */
cf_code cf_get_health(cf_store *store, cf_health **health);

/**
 * Lets the store go on without the rows and ids that damage has taken for good, which the concern "loss"
 * reports. Those rows then read as absent, and a retry of such an id runs again.
 */
cf_code cf_accept_loss(cf_store *store);

/**
 * Starts a relay. `options` may be NULL.
 */
cf_code cf_relay_start(cf_store *store, const struct cf_relay_options *options, cf_relay **relay);

/**
 * A descriptor that is readable while cf_relay_take() has an effect or an error to give, or -1 for NULL. Wait
 * for it with poll, epoll or select. Do not read or close it.
 */
int cf_relay_fd(const struct cf_relay *relay);

/**
 * Gives an effect that is due, or NULL, and never waits. Send it, at once or later, and then call
 * cf_effect_delivered() or cf_effect_failed(). Until then its lane gives no other. Freeing it without either
 * counts as CF_FAILURE_LATER. An error means that the relay has ended.
 */
cf_code cf_relay_take(const struct cf_relay *relay, cf_effect **effect);

/**
 * Says that the receiver has taken an effect for good. This never waits for the disk, so after a crash the
 * last effects come again.
 */
cf_code cf_effect_delivered(const struct cf_effect *effect);

/**
 * Says that an effect was not delivered, or may not have been. The relay waits at least `retry_after_ms`
 * before the next attempt.
 */
cf_code cf_effect_failed(const struct cf_effect *effect,
                         cf_failure failure,
                         const char *reason,
                         uint64_t retry_after_ms);

/**
 * Records what has been delivered, ends the relay, and says whether that went well. An effect that is still
 * out comes again from the next relay. The handle must still be freed.
 */
cf_code cf_relay_stop(const struct cf_relay *relay);

/**
 * Gives the number of effects in the outbox. A relay records deliveries within about 50 ms.
 */
cf_code cf_effect_count(cf_store *store, uint64_t *count);

/**
 * Shows `visit` every effect that is parked.
 */
cf_code cf_parked_effects(cf_store *store, cf_effect_visitor visit, void *context);

/**
 * Lets the parked effect with this id be delivered again.
 */
cf_code cf_retry_effect(cf_store *store, const char *id);

/**
 * Gives up the effect with this id, which is then not handed out again. The rest of its lane goes on.
 */
cf_code cf_drop_effect(cf_store *store, const char *id);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* COUNTERFOIL_H */
