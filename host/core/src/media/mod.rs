//! Handles *media*: the images, audio, files and embedded resources in a connector's result.
//!
//! A connector lists them in the result's top-level `_content`, as MCP content blocks or as
//! `{"type": "file", "name", "mimeType", "data"}`. They are stored there whole, under a limit of their
//! own. In what an agent or a person reads, a *descriptor* stands for each block: the block with its size
//! and digest in place of its bytes.

mod arguments;

use data_encoding::{BASE64, BASE64_NOPAD};
use serde_json::{Value, json};

pub use self::arguments::{abridged, for_approver};
use crate::Digest;

/// The JSON pointer to a result's blocks.
pub const CONTENT: &str = "/_content";
/// The most bytes of media in one result. In base64 they fit one HTTP response of 16 MiB.
pub const MAX_BYTES: usize = 8 << 20;
const MAX_BLOCKS: usize = 100;
/// The field of a descriptor that says why its bytes are missing.
pub const OMITTED: &str = "omitted";
const TEXT: &str = "/resource/text";

/// One block of a result. A resource link has no bytes.
#[derive(Debug, Clone)]
pub struct Media {
    /// The block's position in `_content`.
    pub index: usize,
    pub descriptor: Value,
    pub payload: Option<Payload>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Payload {
    Binary(Vec<u8>),
    Text(String),
}

impl Payload {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Binary(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }

    /// Returns the text, or the bytes in base64.
    pub fn into_string(self) -> String {
        match self {
            Self::Binary(bytes) => BASE64.encode(&bytes),
            Self::Text(text) => text,
        }
    }
}

/// Decodes base64, which may be wrapped in lines or lack its padding.
pub(crate) fn decode(text: &str) -> Option<Vec<u8>> {
    let mut digits = text.trim_end().trim_end_matches('=').as_bytes().to_vec();
    digits.retain(|digit| !matches!(digit, b'\r' | b'\n'));
    BASE64_NOPAD.decode(&digits).ok()
}

/// Returns the JSON pointer to a block's bytes, if it has any.
fn payload_pointer(block: &Value) -> Option<&'static str> {
    let candidates: &[&'static str] = match block["type"].as_str()? {
        // The official file server has sent `blob`, which is not in the protocol.
        "image" | "audio" | "file" | "blob" => &["/data"],
        "resource" => &["/resource/blob", TEXT],
        _ => &[],
    };
    candidates.iter().copied().find(|pointer| block.pointer(pointer).is_some_and(Value::is_string))
}

fn remove(block: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, name) = pointer.rsplit_once('/')?;
    block.pointer_mut(parent)?.as_object_mut()?.shift_remove(name)
}

fn put_back(block: &mut Value, pointer: &str, payload: Payload) {
    if let Some((parent, name)) = pointer.rsplit_once('/')
        && let Some(Value::Object(fields)) = block.pointer_mut(parent)
    {
        fields.insert(name.into(), payload.into_string().into());
    }
}

/// The bytes that were taken out of a result's blocks, each with its block's position and its pointer.
pub(crate) struct Payloads(Vec<(usize, &'static str, Payload)>);

impl Payloads {
    /// Takes the bytes out of every block. Bytes that are damaged or over the limit are dropped whole, and
    /// their block says so. Returns `None` if the result has no list of blocks.
    pub(crate) fn take(result: &mut Value) -> Option<Self> {
        let mut taken = Vec::new();
        let mut room = MAX_BYTES;
        for (index, block) in result.pointer_mut(CONTENT)?.as_array_mut()?.iter_mut().enumerate() {
            let Some(pointer) = payload_pointer(block) else { continue };
            let Some(Value::String(text)) = remove(block, pointer) else { continue };
            let payload = match pointer {
                TEXT => Some(Payload::Text(text)),
                _ => decode(&text).map(Payload::Binary),
            };
            let Some(payload) = payload else {
                block[OMITTED] =
                    "Its data is not valid base64, or Purser scrubbed a secret from it.".into();
                continue;
            };
            let size = payload.bytes().len();
            if size > room || taken.len() == MAX_BLOCKS {
                block["size"] = size.into();
                block[OMITTED] = format!(
                    "One result may have {} MiB of media, in {MAX_BLOCKS} blocks at most.",
                    MAX_BYTES >> 20
                )
                .into();
                continue;
            }
            room -= size;
            remove(block, &format!("/{OMITTED}"));
            taken.push((index, pointer, payload));
        }
        Some(Self(taken))
    }

    /// Puts the bytes back into the blocks that the result still has.
    pub(crate) fn restore(self, result: &mut Value) {
        for (index, pointer, payload) in self.0 {
            if let Some(block) = result.pointer_mut(&format!("{CONTENT}/{index}")) {
                put_back(block, pointer, payload);
            }
        }
    }
}

/// Whether the descriptor of an embedded text keeps that text, for a reader who gets no blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EmbeddedText {
    Keep,
    Detach,
}

/// Replaces each block of a result with its descriptor, and returns the blocks in order.
pub fn detach(result: &mut Value, embedded_text: EmbeddedText) -> Vec<Media> {
    let Some(Payloads(payloads)) = Payloads::take(result) else { return Vec::new() };
    let Some(Value::Array(blocks)) = result.pointer_mut(CONTENT) else { return Vec::new() };
    let links = blocks.iter().enumerate().filter(|(_, block)| block["type"] == "resource_link");
    let links = links.map(|(index, link)| Media { index, descriptor: link.clone(), payload: None });
    let mut media = Vec::from_iter(links.take(MAX_BLOCKS));
    for (index, pointer, payload) in payloads {
        let block = &mut blocks[index];
        block["size"] = payload.bytes().len().into();
        block["sha256"] = Digest::of_bytes(payload.bytes()).to_string().into();
        let descriptor = block.clone();
        if pointer == TEXT && embedded_text == EmbeddedText::Keep {
            put_back(block, pointer, payload.clone());
        }
        media.push(Media { index, descriptor, payload: Some(payload) });
    }
    media.sort_by_key(|media| media.index);
    media
}

/// Returns a result as a person reads it, with descriptors in place of binary data.
pub fn described(result: &Value) -> Value {
    let mut result = result.clone();
    detach(&mut result, EmbeddedText::Keep);
    result
}

/// Returns true if the bytes of one of the result's blocks are missing.
pub fn has_omitted(result: &Value) -> bool {
    let blocks = result.pointer(CONTENT).and_then(Value::as_array);
    blocks.is_some_and(|blocks| blocks.iter().any(|block| block[OMITTED].is_string()))
}

/// Returns a file in the form that a file argument takes.
pub fn file_argument(name: &str, bytes: &[u8]) -> Value {
    json!({"name": name, "data": BASE64.encode(bytes)})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result;

    fn image(size: usize) -> Value {
        json!({"type": "image", "mimeType": "image/png", "data": BASE64.encode(&vec![7; size])})
    }

    #[test]
    fn media_outlives_the_truncation_of_its_result() {
        let given = json!({"text": "x".repeat(5_000), "_content": [image(9_000)]});
        let output = result::read(&given.to_string(), 1_000, &[]).unwrap();
        assert!(output.truncated);
        assert_eq!(output.result["_content"], given["_content"]);
    }

    #[test]
    fn media_over_the_limit_or_damaged_is_dropped_whole_and_says_so() {
        let damaged = json!({"type": "audio", "data": "AAAA[secret]AAAA"});
        let given = json!({"_content": [image(3), image(MAX_BYTES - 2), damaged, image(1)]});
        let output = result::read(&given.to_string(), 1_000, &[]).unwrap();
        let blocks = &output.result["_content"];
        assert!(!output.truncated && has_omitted(&output.result));
        assert_eq!((&blocks[0], &blocks[3]), (&image(3), &image(1)));
        assert!(blocks[1][OMITTED].as_str().unwrap().contains("8 MiB"));
        assert!(blocks[1].get("data").is_none() && blocks[2].get("data").is_none());
    }

    #[test]
    fn only_a_block_at_the_top_of_a_result_is_media() {
        for data in [json!({"value": {"_content": [image(3)]}}), json!({"_content": [1, "a", {}]})]
        {
            let mut result = data.clone();
            assert!(detach(&mut result, EmbeddedText::Detach).is_empty());
            assert_eq!(result, data);
        }
    }
}
