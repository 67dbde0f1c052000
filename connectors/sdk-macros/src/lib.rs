//! The `#[capability]` attribute. Use it through `purser-sdk`.

mod expand;
mod options;

use proc_macro::TokenStream;
use syn::{ItemFn, parse_macro_input};

/// Makes a function a capability.
///
/// The function is `fn(Args) -> Result<Output>`; a write may also take `&Operation`. The first
/// paragraph of its comment is its summary, and the rest its description.
///
/// | Option | Meaning |
/// |---|---|
/// | `risk = "read"` | Required: `read`, `write`, `send`, `financial`, `destructive` or `admin` |
/// | `name = "notes.list"` | Defaults to the function's name |
/// | `scopes = ["read"]` | The caller needs them all. Defaults to `read` for a read, else `write` |
/// | `keywords = ["memo"]` | Other words that people use for it |
/// | `ids(note_id = "note")` | Which arguments are ids of which entity |
/// | `looks_up = "note"` | The read searches for that entity. A write may use a value from its result only if one item matched |
/// | `lists = "note"` | The read lists that entity, in an order that a caller may pick from |
/// | `untrusted = ["/items/*/body"]` | Result fields that hold untrusted content, such as text that a customer wrote |
/// | `hide = ["/items/*/ssn"]` | Result fields that Purser removes before they are stored or shown |
/// | `destinations = ["to", "/copies/*/email"]` | The arguments that say where a write sends data or money. `prepare` can add more with `Facts::destination` |
/// | `amount(arg = "total", currency = "USD", unit = "major")` | The argument that holds the money that a write moves. `currency_arg` may stand for `currency`, and `unit` is `major` or `minor` |
/// | `target(entity = "order", arg = "order_id")` | The argument that names the record that a write acts on. If the record has aliases, use `Facts::about` in `prepare` |
/// | `keyed`, `keyed = "24h"` | The write takes effect once per operation id, so it is safe to retry: for ever, or for that long |
/// | `effect = ["note_id"]` | The deduplication key: two writes with equal values of these arguments are duplicates. Without it, an equal call by the same user within five minutes is a duplicate |
/// | `window = "24h"` | How long the deduplication key lasts |
/// | `idempotent` | The write sets a state, so an equal call may run again |
/// | `prepare = f` | `fn(Args) -> Result<Facts>` |
/// | `reconcile = f` | `fn(Args, &Operation) -> Result<Found<Output>>` |
/// | `example = r#"{"note_id": "n_1"}"#` | Arguments that work; repeatable |
/// | `counted_by("notes.list", "{}")` | A read that counts the last example's effects: by its `total`, or by the number or list at a pointer given third |
#[proc_macro_attribute]
pub fn capability(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let mut options = options::Options::default();
    let parser = syn::meta::parser(|meta| options.parse(&meta));
    parse_macro_input!(attribute with parser);
    let function = parse_macro_input!(item as ItemFn);
    expand::capability(&options, &function).unwrap_or_else(syn::Error::into_compile_error).into()
}
