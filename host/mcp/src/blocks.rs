//! Takes the media (images, audio, files and resources) out of a report's results, and turns it into the
//! MCP content blocks that follow a reply's JSON.
//!
//! Media comes from an upstream, so each block is built anew from the fields that the protocol defines.

use purser_core::media::{self, CONTENT, EmbeddedText, Media, OMITTED, Payload};
use purser_core::run::Report;
use rmcp::model::{ContentBlock, ProtocolVersion};
use serde_json::{Value, json};

/// The image formats that models read. A file in another format is sent as a resource, because a client
/// may fail on an image that its model refuses.
const MODEL_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Replaces the media in every result with descriptors, and returns the media to send. `wanted` says whether
/// the reply is to have a step's media. A reply has no more media than one result may have.
pub(crate) fn detach(
    report: &mut Report,
    embedded_text: EmbeddedText,
    wanted: impl Fn(usize) -> bool,
) -> Vec<Media> {
    let mut room = media::MAX_BYTES;
    let mut to_send = Vec::new();
    for step in &mut report.steps {
        let Some(result) = &mut step.result else { continue };
        let detached = media::detach(result, embedded_text);
        if !wanted(step.step) {
            continue;
        }
        let payloads = detached.iter().filter_map(|media| media.payload.as_ref());
        let size: usize = payloads.map(|payload| payload.bytes().len()).sum();
        if size <= room {
            room -= size;
            to_send.extend(detached);
            continue;
        }
        let why = format!("This reply is full. Call inspect with run_id and step {}.", step.step);
        for Media { index, .. } in detached {
            if let Some(descriptor) = result.pointer_mut(&format!("{CONTENT}/{index}")) {
                descriptor[OMITTED] = why.as_str().into();
            }
        }
    }
    to_send
}

/// Returns the block for a client of this protocol version. Returns `None` for a resource link that the
/// client could not read, which is in the reply's JSON anyway.
pub(crate) fn content_block(media: Media, version: &ProtocolVersion) -> Option<ContentBlock> {
    let Media { descriptor, payload, .. } = media;
    let mut block = match payload {
        Some(payload) => with_payload(&descriptor, payload, version),
        None if *version < ProtocolVersion::V_2025_06_18 => return None,
        None => link(&descriptor)?,
    };
    let audience = &descriptor["annotations"]["audience"];
    let is_role = |role: &Value| role == "user" || role == "assistant";
    if audience.as_array().is_some_and(|roles| roles.iter().all(is_role)) {
        block["annotations"] = json!({"audience": audience});
    }
    serde_json::from_value(block).ok()
}

fn link(descriptor: &Value) -> Option<Value> {
    let uri = descriptor["uri"].as_str()?;
    let mut link = json!({"type": "resource_link", "uri": uri, "name": uri});
    for name in ["name", "title", "description", "mimeType"] {
        if descriptor[name].is_string() {
            link[name] = descriptor[name].clone();
        }
    }
    Some(link)
}

fn with_payload(descriptor: &Value, payload: Payload, version: &ProtocolVersion) -> Value {
    let field = |name: &str| descriptor["resource"][name].as_str().or(descriptor[name].as_str());
    let (key, default_type) = match payload {
        Payload::Binary(_) => ("blob", "application/octet-stream"),
        Payload::Text(_) => ("text", "text/plain"),
    };
    let media_type = field("mimeType").unwrap_or(default_type);
    let kind = match descriptor["type"].as_str().unwrap_or_default() {
        "file" | "blob" if MODEL_IMAGES.contains(&media_type) => "image",
        "file" | "blob" if media_type.starts_with("audio/") => "audio",
        other => other,
    };
    let data = Value::from(payload.into_string());
    if kind == "image" || (kind == "audio" && *version >= ProtocolVersion::V_2025_03_26) {
        let mut block = json!({"type": kind, "mimeType": media_type});
        block["data"] = data;
        return block;
    }
    let uri = field("uri").map_or_else(|| made_up_uri(descriptor), str::to_owned);
    let mut block = json!({"type": "resource", "resource": {"uri": uri, "mimeType": media_type}});
    block["resource"][key] = data;
    block
}

/// A resource needs a URI. Clients show its last segment as the file's name.
fn made_up_uri(descriptor: &Value) -> String {
    let name = descriptor["name"].as_str().unwrap_or("file");
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
    format!("purser://media/{}/{name:.100}", descriptor["sha256"].as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_only_the_kinds_of_block_that_its_protocol_version_has() {
        let kinds = |version: ProtocolVersion| {
            let mut result = json!({"_content": [
                {"type": "audio", "mimeType": "audio/wav", "data": "AAEC"},
                {"type": "resource_link", "uri": "note:1"},
                {"type": "file", "mimeType": "image/png", "data": "AAEC"},
                {"type": "file", "mimeType": "image/svg+xml", "data": "AAEC"},
            ]});
            let media = media::detach(&mut result, EmbeddedText::Detach).into_iter();
            let blocks = media.filter_map(|media| content_block(media, &version));
            Vec::from_iter(blocks.map(|block| json!(block)["type"].take()))
        };
        assert_eq!(kinds(ProtocolVersion::V_2024_11_05), ["resource", "image", "resource"]);
        assert_eq!(kinds(ProtocolVersion::V_2025_03_26), ["audio", "image", "resource"]);
        assert_eq!(
            kinds(ProtocolVersion::V_2026_07_28),
            ["audio", "resource_link", "image", "resource"]
        );
    }
}
