//! Which receipt a subject's confirmed state comes from.

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::books::Books;
use super::records::{State, states};
use crate::codec::Encoded;
use crate::error::Result;
use crate::limits::MAX_BYTES;

impl Books<'_, '_> {
    /// Confirms a state that the present epoch vouches for, unless a newer one is confirmed.
    pub fn offer_state<S: Serialize + DeserializeOwned>(
        &mut self,
        subject: &str,
        offered: State<S>,
        is_from_earlier_epoch: bool,
    ) -> Result<()> {
        let subject = (self.scope, subject);
        let replaces =
            |it: &State<Value>| it.epoch != offered.epoch || it.revision < offered.revision;
        match self.tx.get(states::<Value>(), subject)? {
            Some(confirmed) if !replaces(&confirmed) => Ok(()),
            // The newer one stands unless the server turns out to have lost it.
            Some(mut confirmed)
                if is_from_earlier_epoch && confirmed.revision > offered.revision =>
            {
                if confirmed.standby.as_deref().is_none_or(replaces) {
                    confirmed.standby = Some(Box::new(
                        Encoded::round_trip("a state", &offered, MAX_BYTES)?.0.decode()?,
                    ));
                }
                self.tx.put(states(), subject, &confirmed)
            }
            _ => self.tx.put(states(), subject, &offered),
        }
    }

    /// Takes back whatever state came from the receipt of `key`.
    pub fn withdraw_state(&mut self, subject: &str, key: &str) -> Result<()> {
        let subject = (self.scope, subject);
        let Some(mut confirmed) = self.tx.get(states::<Value>(), subject)? else { return Ok(()) };
        let standby = confirmed.standby.take_if(|it| it.source == key || confirmed.source == key);
        match (confirmed.source == key, standby) {
            (true, Some(standby)) => self.tx.put(states(), subject, &*standby),
            (true, None) => self.tx.remove(states::<()>(), subject),
            (false, Some(_)) => self.tx.put(states(), subject, &confirmed),
            (false, None) => Ok(()),
        }
    }
}
