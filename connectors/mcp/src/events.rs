//! Parses a stream of server-sent events.

use std::collections::VecDeque;
use std::time::Duration;

use purser_sdk::Result;
use purser_sdk::http::Body;

/// The last event id and the retry delay, with which a stream that ends early is resumed.
#[derive(Default)]
pub(crate) struct ResumePoint {
    pub(crate) last_id: Option<String>,
    pub(crate) retry: Option<Duration>,
}

pub(crate) struct Event {
    /// The event's type, which is empty if the stream gives none.
    pub(crate) name: String,
    pub(crate) data: String,
}

pub(crate) struct Events {
    body: Body,
    unread: VecDeque<u8>,
    /// True after a carriage return, so that a following line feed does not end a second line.
    is_after_return: bool,
}

impl Events {
    pub(crate) fn new(body: Body) -> Self {
        Self { body, unread: VecDeque::new(), is_after_return: false }
    }

    /// Returns the data of the next `message` event, or `None` at the end of the stream.
    pub(crate) fn next(&mut self, resume_point: &mut ResumePoint) -> Result<Option<String>> {
        while let Some(event) = self.next_event(resume_point)? {
            if matches!(event.name.as_str(), "" | "message") {
                return Ok(Some(event.data));
            }
        }
        Ok(None)
    }

    /// Returns the next event that has data. An incomplete last event is discarded.
    pub(crate) fn next_event(&mut self, resume_point: &mut ResumePoint) -> Result<Option<Event>> {
        let mut data = String::new();
        let mut id = None;
        let mut name = String::new();
        while let Some(line) = self.line()? {
            let line = line.trim_start_matches('\u{feff}');
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "data" => data.extend([value, "\n"]),
                "id" => id = Some(value.to_owned()),
                "event" => value.clone_into(&mut name),
                "retry" => resume_point.retry = value.parse().ok().map(Duration::from_millis),
                _ if line.is_empty() => {
                    resume_point.last_id = id.take().or(resume_point.last_id.take());
                    if !data.trim().is_empty() {
                        return Ok(Some(Event { name, data }));
                    }
                    data.clear();
                    name.clear();
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        loop {
            if self.unread.is_empty() {
                self.unread = self.body.next_bytes()?.into();
            }
            let Some(byte) = self.unread.pop_front() else { return Ok(None) };
            match (byte, std::mem::replace(&mut self.is_after_return, byte == b'\r')) {
                (b'\n', true) => {}
                // A line that is not UTF-8 becomes a comment, so its event is never read as a
                // response.
                (b'\n' | b'\r', _) => {
                    return Ok(Some(String::from_utf8(line).unwrap_or(":".into())));
                }
                _ => line.push(byte),
            }
        }
    }
}
