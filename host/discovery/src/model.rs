//! A sentence-embedding model of the BERT family, run on the CPU.

use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;

use purser_core::Digest;
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

use crate::bert::{Bert, Config};

/// The files in a model's folder, under the names that Hugging Face gives them.
pub const MODEL_FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
/// all-MiniLM-L6-v2 was trained on texts of this length.
const MAX_TOKENS: usize = 128;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ModelError {
    #[error("{} cannot be used: {cause}", file.display())]
    UnusableFile { file: PathBuf, cause: String },
    #[error("the model's threads cannot start: {0}")]
    NoThreads(String),
    #[error("the model failed: {0}")]
    Inference(String),
}

pub(crate) struct Model {
    tokenizer: Tokenizer,
    bert: Bert,
    pub(crate) dimensions: usize,
    /// The digest of everything that a vector depends on besides its text.
    pub(crate) digest: Digest,
}

impl Model {
    pub(crate) fn load(folder: &Path) -> Result<Self, ModelError> {
        let [config_path, tokenizer_path, weights_path] = MODEL_FILES.map(|name| folder.join(name));
        let unusable = |path: &Path, why: &dyn std::fmt::Display| ModelError::UnusableFile {
            file: path.to_owned(),
            cause: why.to_string(),
        };
        let read = |path: &Path| fs::read(path).map_err(|why| unusable(path, &why));
        let config = read(&config_path)?;
        let tokenizer = read(&tokenizer_path)?;
        let weights = read(&weights_path)?;
        let digests = [&config, &tokenizer, &weights].map(|bytes| Digest::of_bytes(bytes));

        let config: Config =
            serde_json::from_slice(&config).map_err(|why| unusable(&config_path, &why))?;
        if config.num_attention_heads == 0 || config.hidden_size == 0 {
            return Err(unusable(&config_path, &"hidden_size or num_attention_heads is zero"));
        }
        let max_length = MAX_TOKENS.min(config.max_position_embeddings);
        let tokenizer = Tokenizer::from_bytes(tokenizer).and_then(|mut tokenizer| {
            tokenizer
                .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))?;
            tokenizer.with_padding(Some(PaddingParams::default()));
            Ok(tokenizer)
        });
        let bert = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)
            .and_then(|weights| Bert::load(weights, &config));
        Ok(Self {
            tokenizer: tokenizer.map_err(|why| unusable(&tokenizer_path, &why))?,
            bert: bert.map_err(|why| unusable(&weights_path, &first_line(&why)))?,
            dimensions: config.hidden_size,
            digest: Digest::of_json(serde_json::json!([digests, MAX_TOKENS])),
        })
    }

    /// Returns a unit vector for each text. Texts are padded, so each costs as much as the longest.
    pub(crate) fn embed(&self, texts: Vec<&str>) -> Result<Vec<Vec<f32>>, ModelError> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let failed = |why: &dyn std::fmt::Display| ModelError::Inference(why.to_string());
        let encoded = self.tokenizer.encode_batch(texts, true).map_err(|why| failed(&why))?;
        let ids = encoded.iter().map(|text| text.get_ids().to_vec()).collect();
        let mask = encoded.iter().map(|text| text.get_attention_mask().to_vec()).collect();
        self.mean_of_tokens(ids, mask).map_err(|why| failed(&first_line(&why)))
    }

    fn mean_of_tokens(
        &self,
        ids: Vec<Vec<u32>>,
        mask: Vec<Vec<u32>>,
    ) -> candle_core::Result<Vec<Vec<f32>>> {
        let mask = Tensor::new(mask, &Device::Cpu)?.to_dtype(DType::F32)?;
        let tokens = self.bert.encode(&Tensor::new(ids, &Device::Cpu)?, &mask)?;
        let sums = mask.unsqueeze(1)?.matmul(&tokens)?.squeeze(1)?;
        sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)?.to_vec2()
    }
}

/// The first line of an error. The other lines are a backtrace.
fn first_line(error: &candle_core::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are from ONNX Runtime, on the ONNX export of all-MiniLM-L6-v2, one text at a time.
    #[test]
    fn a_padded_batch_gets_the_vectors_of_an_independent_implementation() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/model");
        let texts = vec![
            "sign the guest book",
            "List the open requests of one customer, with the newest first.",
        ];
        let expected =
            [[0.01045, 0.07825, 0.02511, -0.01423], [0.00323, -0.05602, -0.04214, -0.01935]];
        let vectors = Model::load(&folder).unwrap().embed(texts).unwrap();
        for (text, start) in expected.iter().enumerate() {
            let vector = &vectors[text][..start.len()];
            assert!(vector.iter().zip(start).all(|(a, b)| (a - b).abs() < 1e-4), "{vector:?}");
        }
    }
}
