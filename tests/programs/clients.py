"""Makes each call once, as its client would, and prints the id in its answer."""

import io
import sys

import modern_treasury
import requests
import stripe

url = sys.argv[1]


def with_requests(key, **body):
    # It does not retry a POST itself, so each attempt is built anew, with another boundary.
    for _ in range(3):
        try:
            return requests.post(f"{url}/requests/{key}", headers={"Idempotency-Key": key}, **body).json()["id"]
        except requests.ConnectionError:
            pass


def upload():
    file = io.BytesIO(b"a,b\r\n1,2\r\n")
    file.name = "rows.csv"
    return file


print(with_requests("json", json={"a": 1}))
print(with_requests("file", data={"a": 1}, files={"file": ("rows.csv", b"1,2")}))

client = stripe.StripeClient("sk_test_x", base_addresses={"api": url, "files": url}, max_network_retries=2)
print(client.v1.customers.create({"name": "Zo\u00eb", "metadata": {"a": "1"}}).id)
print(client.v1.files.create({"purpose": "dispute_evidence", "file": upload()}).id)

client = modern_treasury.ModernTreasury(api_key="x", organization_id="x", base_url=url)
print(client.counterparties.create(name="Zo\u00eb").id)
print(client.documents.create(documentable_id="x", documentable_type="counterparties", file=upload()).id)
