//! Debounces polled files: decides when a change to their content is to be applied, or tried again.

use std::time::{Duration, Instant};

use crate::error::Result;

/// A refused change is tried again, since a role or a connector that it names may have been added since.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The content of the files, or `None` if they cannot be read.
type Content<T> = Option<T>;

pub(crate) struct Watch<T> {
    latest: Content<T>,
    /// The content that was last applied or refused, if any has been.
    handled: Option<Content<T>>,
    /// If that content was refused, this has the time and the message that was logged.
    refusal: Option<(Instant, String)>,
}

impl<T: Clone + PartialEq> Watch<T> {
    /// Starts from content that is already in use.
    pub(crate) fn applied(content: T) -> Self {
        Self { latest: Some(content.clone()), handled: Some(Some(content)), refusal: None }
    }

    /// Starts from content that has not been applied. It is due once a second reading agrees with it.
    pub(crate) fn pending(read: Result<T>) -> Self {
        Self { latest: read.ok(), handled: None, refusal: None }
    }

    fn has_changed(&self) -> bool {
        self.handled.as_ref() != Some(&self.latest)
    }

    pub(crate) fn is_applied(&self) -> bool {
        self.refusal.is_none() && !self.has_changed()
    }

    /// Takes a new reading, and returns true if the caller is to apply it and [record](Self::record) the
    /// outcome. Two readings in a row must agree, because half a policy file can be valid and lack its forbids.
    pub(crate) fn is_due(&mut self, read: &Result<T>) -> bool {
        if read.as_ref().ok() != self.latest.as_ref() {
            self.latest = read.as_ref().ok().cloned();
            return false;
        }
        self.has_changed()
            || self.refusal.as_ref().is_some_and(|(at, _)| at.elapsed() >= RETRY_INTERVAL)
    }

    /// Logs a refusal, unless it is a retry that failed as before.
    pub(crate) fn record(&mut self, outcome: Result<()>) {
        let logged = self.refusal.take().filter(|_| !self.has_changed());
        if let Err(error) = outcome {
            let message = error.to_string();
            if logged.is_none_or(|(_, logged)| logged != message) {
                tracing::error!("the last valid configuration stays in force: {message}");
            }
            self.refusal = Some((Instant::now(), message));
        }
        self.handled = Some(self.latest.clone());
    }
}
