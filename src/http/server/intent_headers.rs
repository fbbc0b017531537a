//! Which of a request's headers are part of its intent.
//!
//! Any header might pick an account or a version of the API, so one counts unless it is known to
//! belong to the attempt. An error in one direction gives a retry a 422 that it can be helped over.
//! In the other, it gives one account the response for another.
//!
//! These rules are part of the stored format: a change turns retries into mismatches.

use http::header::{ACCEPT, FORWARDED, HOST};
use http::request::Parts;
use http::{HeaderName, Uri};

/// Headers that describe the connection, the client or its credentials, or that the payload has in
/// another form.
const OF_THE_ATTEMPT: [&str; 37] = [
    "b3",
    "baggage",
    "cache-control",
    "cdn-loop",
    "connection",
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "content-type",
    "digest",
    "dnt",
    "dpop",
    "early-data",
    "expect",
    "from",
    "host",
    "http2-settings",
    "keep-alive",
    "max-forwards",
    "newrelic",
    "origin",
    "pragma",
    "priority",
    "referer",
    "repr-digest",
    "save-data",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "upgrade-insecure-requests",
    "via",
    "x-original-uri",
    "x-requested-with",
    "x-scheme",
    "x-varnish",
];

/// The starts of the names that browsers, proxies, tracers and generated clients add.
const ADDED_ON_THE_WAY: [&str; 27] = [
    "accept-",
    "akamai-",
    "amz-sdk-",
    "cf-",
    "cloudfront-",
    "fastly-",
    "fly-",
    "l5d-",
    "proxy-",
    "sec-",
    "sentry-",
    "x-amz-cf-",
    "x-amzn-",
    "x-appengine-",
    "x-arr-",
    "x-azure-",
    "x-b3-",
    "x-datadog-",
    "x-envoy-",
    "x-fd-",
    "x-instana-",
    "x-newrelic-",
    "x-ot-",
    "x-ssl-",
    "x-stainless-",
    "x-vercel-",
    "x-waws-",
];

/// A name with one of these words holds something that each attempt may have anew.
const WORDS_OF_THE_ATTEMPT: [&str; 46] = [
    "agent",
    "apikey",
    "attempt",
    "attempts",
    "auth",
    "authentication",
    "authorization",
    "client",
    "cookie",
    "correlation",
    "csrf",
    "date",
    "deadline",
    "dynatrace",
    "forwarded",
    "hmac",
    "idempotency",
    "ip",
    "jwt",
    "nonce",
    "redelivery",
    "req",
    "request",
    "requestid",
    "retries",
    "retry",
    "sdk",
    "secret",
    "sent",
    "session",
    "sig",
    "signature",
    "span",
    "telemetry",
    "time",
    "timeout",
    "timer",
    "timestamp",
    "token",
    "trace",
    "traceid",
    "traceparent",
    "tracestate",
    "tracing",
    "ts",
    "xsrf",
];

/// These say whose request it is, and outweigh the words above.
const WORDS_OF_THE_ACCOUNT: [&str; 10] = [
    "account",
    "behalf",
    "customer",
    "merchant",
    "org",
    "organisation",
    "organization",
    "project",
    "tenant",
    "workspace",
];

/// Whether a header with this value is part of the intent, unless the application says otherwise.
pub(super) fn counts(name: &HeaderName, value: &[u8]) -> bool {
    // Clients differ in the types that they say they take. Only a vendor's type or a parameter
    // picks a version.
    if name == ACCEPT {
        let value = String::from_utf8_lossy(value).to_ascii_lowercase();
        return ["/vnd.", "version=", "profile="].iter().any(|mark| value.contains(mark));
    }
    let name = name.as_str();
    let has = |words: &[&str]| name.split(['-', '_']).any(|word| words.contains(&word));
    let picks_version = name.ends_with("api-version") || name == "accept-version";
    let picks_account = ["client-id", "-user", "-email", "-prefix", "accept-profile"]
        .iter()
        .any(|end| name.ends_with(end))
        && !name.starts_with("sec-")
        || has(&WORDS_OF_THE_ACCOUNT);
    // A credential is rotated between attempts, and the scope stands for it.
    let is_credential = name.ends_with("api-key") || has(&["token", "secret", "signature"]);
    let is_of_the_attempt = OF_THE_ATTEMPT.contains(&name)
        || ADDED_ON_THE_WAY.iter().any(|start| name.starts_with(start))
        || ["x-app-version", "x-original-host", "x-original-url"].contains(&name)
        || has(&WORDS_OF_THE_ATTEMPT);
    !is_credential && (picks_version || picks_account || !is_of_the_attempt)
}

/// The hosts that a request was addressed to, in lower case and without ports: the one that the
/// client named, if a proxy has passed that on, and the one that arrived.
pub(super) fn hosts(head: &Parts, uri: &Uri) -> Vec<String> {
    let first = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let forwarded = first(FORWARDED.as_str()).and_then(|element| {
        let mut pairs = element.split(';').filter_map(|pair| pair.trim().split_once('='));
        Some(pairs.find(|(name, _)| name.eq_ignore_ascii_case("host"))?.1.trim_matches('"'))
    });
    let named =
        forwarded.or_else(|| first("x-forwarded-host")).or_else(|| first("x-original-host"));
    let arrived = uri.host().or_else(|| first(HOST.as_str()));
    let mut hosts = Vec::from_iter(named.into_iter().chain(arrived).map(|host| {
        // The colons of an IPv6 address are inside its brackets.
        let port = host.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        port.map_or(host, |(name, _)| name).trim_end_matches('.').to_ascii_lowercase()
    }));
    hosts.dedup();
    hosts
}
