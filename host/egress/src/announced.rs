//! Notes the endpoint that an event stream announces, as MCP's HTTP+SSE transport does.
//!
//! Such an endpoint is known only at run time, so a grant (the access that an operator allows a
//! connector) cannot list it in `read_posts`. For the rest of the call, a POST to it counts as a POST
//! to the stream's own path. Purser reads the announcement itself, so a connector cannot forge one.

use http::Method;
use parking_lot::Mutex;
use url::Url;

/// How much of the start of a stream is searched for its first event.
const MAX_START: usize = 16 << 10;

pub(crate) struct Announcement {
    stream: Url,
    endpoint: Url,
}

/// The announcements that one call has received.
#[derive(Default)]
pub(crate) struct Announcements(Mutex<Vec<Announcement>>);

impl Announcements {
    pub(crate) fn add(&self, announcement: Announcement) {
        self.0.lock().push(announcement);
    }

    /// Returns the path of the stream that announced `url`, if the request is a POST to an endpoint.
    pub(crate) fn stream_path(&self, method: &Method, url: &Url) -> Option<String> {
        let announcements = self.0.lock();
        let found = announcements.iter().find(|Announcement { endpoint, .. }| {
            *method == Method::POST
                && endpoint.origin() == url.origin()
                && endpoint.path() == url.path()
        });
        found.map(|announcement| announcement.stream.path().to_owned())
    }
}

/// Reads the first event of one stream. Later events may carry anyone's text, and announce nothing.
pub(crate) struct FirstEvent {
    /// The stream's URL, until its first event has been read.
    stream: Option<Url>,
    start: Vec<u8>,
}

impl FirstEvent {
    /// Only a GET opens a stream that can announce an endpoint.
    pub(crate) fn of(method: &Method, url: &Url) -> Self {
        Self { stream: (*method == Method::GET).then(|| url.clone()), start: Vec::new() }
    }

    /// Returns the announcement that these bytes complete, if it names an endpoint on the stream's
    /// own origin.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Option<Announcement> {
        let room = MAX_START - self.start.len();
        if self.stream.is_none() || room == 0 {
            return None;
        }
        self.start.extend(bytes.iter().take(room));
        let (name, data) = parse_first_event(&String::from_utf8_lossy(&self.start))?;
        let stream = self.stream.take()?;
        let endpoint = stream.join(data.trim()).ok()?;
        (name == "endpoint" && endpoint.origin() == stream.origin())
            .then_some(Announcement { stream, endpoint })
    }
}

/// Returns the name and the data of the first complete event that has data.
fn parse_first_event(text: &str) -> Option<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (complete, _) = text.rsplit_once("\n\n")?;
    complete.split("\n\n").find_map(|event| {
        let values = |field: &str| -> Vec<String> {
            let values = event.lines().filter_map(|line| line.strip_prefix(field));
            values.map(|value| value.trim().to_owned()).collect()
        };
        let data = values("data:").join("\n");
        (!data.trim().is_empty()).then(|| (values("event:").pop().unwrap_or_default(), data))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds a stream in one byte at a time, and returns what it has announced.
    fn announced(method: &Method, stream: &str) -> Announcements {
        let mut first = FirstEvent::of(method, &"https://up.example/mcp/sse".parse().unwrap());
        let found = stream.bytes().filter_map(|byte| first.push(&[byte]));
        Announcements(Mutex::new(found.collect()))
    }

    #[test]
    fn only_the_first_event_of_a_get_announces_an_endpoint_and_only_on_its_own_origin() {
        for (method, stream, is_announced) in [
            (Method::GET, "event: endpoint\ndata: /mcp/post?id=1\n\n", true),
            (Method::GET, "\u{feff}: hello\r\n\r\ndata:post\r\nevent:endpoint\r\n\r\n", true),
            (Method::GET, "event: endpoint\ndata: https://UP.example:443/mcp/post\n\n", true),
            (Method::GET, "event: endpoint\ndata: /mcp/post\n", false),
            (Method::GET, "data: /mcp/post\n\n", false),
            (Method::GET, "data: {}\n\nevent: endpoint\ndata: /mcp/post\n\n", false),
            (Method::GET, "event: endpoint\ndata: http://up.example/mcp/post\n\n", false),
            (Method::GET, "event: endpoint\ndata: //other.example/mcp/post\n\n", false),
            (Method::POST, "event: endpoint\ndata: /mcp/post\n\n", false),
        ] {
            assert_eq!(
                announced(&method, stream).0.lock().len(),
                usize::from(is_announced),
                "{stream}"
            );
        }
    }

    #[test]
    fn an_announcement_covers_only_a_post_to_its_exact_path() {
        let announcements = announced(&Method::GET, "event: endpoint\ndata: post/*?id=1\n\n");
        for (method, url, stream_path) in [
            (Method::POST, "https://up.example/mcp/post/*?id=1&key=2", Some("/mcp/sse")),
            (Method::DELETE, "https://up.example/mcp/post/*?id=1", None),
            (Method::POST, "https://up.example/mcp/post/7?id=1", None),
            (Method::POST, "https://other.example/mcp/post/*?id=1", None),
        ] {
            let found = announcements.stream_path(&method, &url.parse().unwrap());
            assert_eq!(found.as_deref(), stream_path, "{method} {url}");
        }
    }
}
