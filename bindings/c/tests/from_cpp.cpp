// The header and the library, as a C++ program uses them.
#include "check.h"
#include <memory>
#include <string>

template <class T> using owned = std::unique_ptr<T, decltype(&cf_free)>;

int main()
{
    cf_store *opened;
    OK(cf_open("shop.db", nullptr, &opened));
    owned<cf_store> store(opened, cf_free);

    cf_operation operation{};
    operation.scope = "shop";
    operation.key = "a";
    operation.kind = "count";
    int runs = 0;
    auto count = [](cf_tx *tx, void *runs) {
        return cf_accept(tx, cf_json(std::to_string(++*static_cast<int *>(runs)).c_str()));
    };
    for (bool is_retry : {false, true}) {
        cf_reply *given;
        OK(cf_execute(store.get(), &operation, count, &runs, &given));
        owned<cf_reply> reply(given, cf_free);
        CHECK(reply->replayed == is_retry && std::string(reply->result.data) == "1" && runs == 1);
    }
    printf("Counterfoil %s\n", cf_version());
}
