//! The decoder of the requests that come in on the control socket, from anybody who can connect.

use std::time::Duration;

use counterfoil::raw::control::{Claims, Finding, PolicyChange, Request};
use counterfoil::{Error, Verdict, unstable};

pub fn check(input: &[u8]) {
    check_message(input);
    // With a right head, so that the fuzzer need not guess the length.
    let mut framed = unstable::encode_request(Request::AcceptLoss, "").unwrap()[..12].to_vec();
    framed.extend((input.len() as u32).to_le_bytes());
    framed.extend(input);
    check_message(&framed);
}

fn check_message(bytes: &[u8]) {
    match unstable::decode_request(bytes) {
        Ok(Some((request, name))) => {
            assert!(!request.to_string().is_empty());
            let again = unstable::encode_request(request.clone(), &name).unwrap();
            assert_eq!(unstable::decode_request(&again).unwrap(), Some((request, name)));
            assert!(unstable::decode_request(&bytes[..bytes.len() - 1]).unwrap().is_none());
        }
        Ok(None) | Err(Error::Invalid { .. } | Error::TooLarge { .. }) => {}
        Err(error) => panic!("{error}"),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let effect = "6f1c2e0a-41d7-8b53-9c1e-0d5a7be24f90".parse().unwrap();
    let mut policy = PolicyChange::default();
    (policy.keep_full, policy.keep_unknown) = (Some(Duration::from_secs(60)), Some(Duration::MAX));
    (policy.verdict, policy.disk_budget) = (Some(Verdict::Rejected), Some(Some(1 << 30)));
    let requests = [
        Request::RetryEffects(vec![effect; 2]),
        Request::DropEffects(vec![effect]),
        Request::Settle {
            claims: Claims::One { scope: "shop-1".into(), key: "refund-7".into() },
            finding: Finding::Accepted(vec![7]),
            unsuited: Some(("print".into(), "it has no result".into())),
        },
        Request::Settle {
            claims: Claims::All { scope: None, kind: Some("print".into()) },
            finding: Finding::Rejected("jammed".into()),
            unsuited: None,
        },
        Request::Policy(policy),
        Request::Vouch { lift: true },
        Request::Compact { in_place: false },
    ];
    let messages = requests.map(|request| unstable::encode_request(request, "operator").unwrap());
    messages.iter().flat_map(|message| [message.clone(), message[16..].to_vec()]).collect()
}
