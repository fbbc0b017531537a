"""A shop that sells under fixed keys, so a second run replays every sale. Usage: python shop.py STORE"""

from __future__ import annotations

import json
import sys
import time

import counterfoil

SALES = [("sale-1", "bolt", 3), ("sale-2", "bolt", 5), ("sale-3", "bolt", 3)]


def sell(store: counterfoil.Store, key: str, item: str, count: int) -> counterfoil.Reply:
    def take(tx: counterfoil.Transaction) -> int | counterfoil.Rejected:
        have: int = tx.get("stock", item, 0)
        if have < count:
            return counterfoil.Rejected("insufficient-stock", have)
        tx.put("stock", item, have - count)
        tx.emit(item, json.dumps({"item": item, "sold": count}))
        return have - count

    return store.execute("shop-1", key, "stock.take", {"item": item, "count": count}, take)


def upload(effect: counterfoil.Effect) -> None:
    sys.stdout.write(f"uplink: {effect.id} {effect.body.decode()}\n")


def main(path: str) -> None:
    with counterfoil.Store(path) as store:
        # The printer may or may not have printed before a crash. A second slip does no harm, so those may run again.
        store.settle_all(lambda tx, claim: counterfoil.Settlement.NOTHING_HAPPENED)

        @store.claimed("slip.print")
        def print_slip(item: str, count: int) -> None:
            print(f"printer: {count} x {item}")

        store.execute("shop-1", "delivery-1", "stock.add", 10, lambda tx: tx.put("stock", "bolt", 10))
        for key, item, count in SALES:
            reply = sell(store, key, item, count)
            if reply.accepted:
                print_slip("shop-1", f"slip-of-{key}", item, count)
            print(f"{key}: {reply.result}{' (replayed)' if reply.replayed else ''}")

        # A daemon would start this first, and leave it running.
        with store.deliver(upload):
            while store.effect_count():
                time.sleep(0.01)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(sys.argv[1])
