//! The BERT encoder (Devlin et al., 2018), which turns a text's tokens into vectors for search.

use candle_core::{D, Module, Result, Tensor};
use candle_nn::{Activation, Embedding, LayerNorm, Linear, VarBuilder};
use serde::Deserialize;

/// The part of a model's `config.json` that inference needs.
#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) hidden_size: usize,
    pub(crate) num_attention_heads: usize,
    pub(crate) max_position_embeddings: usize,
    num_hidden_layers: usize,
    intermediate_size: usize,
    vocab_size: usize,
    type_vocab_size: usize,
    hidden_act: Activation,
    layer_norm_eps: f64,
    model_type: Option<String>,
    /// Only absolute position embeddings are implemented. This field exists so that a `config.json`
    /// with any other kind fails to parse, instead of giving wrong vectors.
    #[serde(rename = "position_embedding_type")]
    _positions: Option<PositionEmbedding>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PositionEmbedding {
    Absolute,
}

pub(crate) struct Bert {
    words: Embedding,
    token_types: Embedding,
    positions: Embedding,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Bert {
    pub(crate) fn load(weights: VarBuilder, config: &Config) -> Result<Self> {
        // Weights have Hugging Face's names. In a model that was saved with extra layers for a
        // task, such as classification, those names start with `model_type`: `bert.embeddings`.
        let prefix = config.model_type.as_ref().filter(|prefix| {
            weights.contains_tensor(&format!("{prefix}.embeddings.word_embeddings.weight"))
        });
        let weights = prefix.map_or_else(|| weights.clone(), |prefix| weights.pp(prefix));
        let tables = weights.pp("embeddings");
        let table = |rows, name| candle_nn::embedding(rows, config.hidden_size, tables.pp(name));
        let layer = |number| Layer::load(&weights.pp(format!("encoder.layer.{number}")), config);
        Ok(Self {
            words: table(config.vocab_size, "word_embeddings")?,
            token_types: table(config.type_vocab_size, "token_type_embeddings")?,
            positions: table(config.max_position_embeddings, "position_embeddings")?,
            norm: layer_norm(&tables, config)?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
        })
    }

    /// Returns a vector for each token. `ids` and `mask` have a row for each text, and `mask` is 1.0
    /// at a token and 0.0 at padding.
    pub(crate) fn encode(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let tokens = (self.words.forward(ids)? + self.token_types.forward(&ids.zeros_like()?)?)?;
        let positions = self.positions.embeddings().narrow(0, 0, ids.dim(1)?)?;
        let states = self.norm.forward(&tokens.broadcast_add(&positions)?)?;
        // Padding gets the lowest possible score, so the softmax gives it no weight.
        let bias = mask.affine(f32::MAX.into(), f32::MIN.into())?.unsqueeze(1)?.unsqueeze(1)?;
        self.layers.iter().try_fold(states, |states, layer| layer.forward(&states, &bias))
    }
}

/// Multi-head self-attention, followed by a feed-forward network.
struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Residual,
    intermediate: Linear,
    activation: Activation,
    output: Residual,
}

impl Layer {
    fn load(weights: &VarBuilder, config: &Config) -> Result<Self> {
        let width = config.hidden_size;
        let linear = |outputs, name| candle_nn::linear(width, outputs, weights.pp(name));
        Ok(Self {
            heads: config.num_attention_heads,
            query: linear(width, "attention.self.query")?,
            key: linear(width, "attention.self.key")?,
            value: linear(width, "attention.self.value")?,
            attention_output: Residual::load(&weights.pp("attention.output"), width, config)?,
            intermediate: linear(config.intermediate_size, "intermediate.dense")?,
            activation: config.hidden_act,
            output: Residual::load(&weights.pp("output"), config.intermediate_size, config)?,
        })
    }

    fn forward(&self, states: &Tensor, bias: &Tensor) -> Result<Tensor> {
        let (texts, tokens, width) = states.dims3()?;
        let head_width = width / self.heads;
        let by_head = |projection: &Linear| {
            let shape = (texts, tokens, self.heads, head_width);
            projection.forward(states)?.reshape(shape)?.transpose(1, 2)?.contiguous()
        };
        let scores = by_head(&self.query)?.matmul(&by_head(&self.key)?.t()?)?;
        let scores = (scores / (head_width as f64).sqrt())?.broadcast_add(bias)?;
        let context =
            candle_nn::ops::softmax(&scores, D::Minus1)?.matmul(&by_head(&self.value)?)?;
        let context = context.transpose(1, 2)?.contiguous()?.flatten_from(D::Minus2)?;
        let attended = self.attention_output.forward(&context, states)?;
        let expanded = self.activation.forward(&self.intermediate.forward(&attended)?)?;
        self.output.forward(&expanded, &attended)
    }
}

/// Projects a sublayer's output to the model's width, adds the sublayer's input, and normalises.
struct Residual {
    dense: Linear,
    norm: LayerNorm,
}

impl Residual {
    fn load(weights: &VarBuilder, inputs: usize, config: &Config) -> Result<Self> {
        let dense = candle_nn::linear(inputs, config.hidden_size, weights.pp("dense"))?;
        Ok(Self { dense, norm: layer_norm(weights, config)? })
    }

    fn forward(&self, output: &Tensor, input: &Tensor) -> Result<Tensor> {
        self.norm.forward(&(self.dense.forward(output)? + input)?)
    }
}

fn layer_norm(weights: &VarBuilder, config: &Config) -> Result<LayerNorm> {
    candle_nn::layer_norm(config.hidden_size, config.layer_norm_eps, weights.pp("LayerNorm"))
}
