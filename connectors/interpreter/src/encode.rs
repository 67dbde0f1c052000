//! Writes a script's values as JSON for the host. Where `JSON.stringify` would drop or change a value without
//! a word, this keeps it or refuses it.
//!
//! Every call's arguments pass through here, and the same work in JavaScript takes longer than a read does.
//! So only unusual objects, such as maps and dates, are left to `simplify` in `values.js`.

use std::fmt::Write;

use boa_engine::object::builtins::JsArray;
use boa_engine::property::PropertyKey;
use boa_engine::{
    Context, JsArgs, JsError, JsObject, JsResult, JsString, JsSymbol, JsValue, JsVariant, js_string,
};

/// The journal stores 64 levels.
const MAX_DEPTH: usize = 60;
const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// Takes a value, its name for messages, and an object with the functions of `values.js` that this needs.
pub(crate) fn encode(_: &JsValue, args: &[JsValue], context: &mut Context) -> JsResult<JsValue> {
    let name = args.get_or_undefined(1).to_string(context)?;
    let helpers = args.get_or_undefined(2).to_object(context)?;
    let mut encoder = Encoder {
        is_args: name == "args",
        name,
        helpers,
        context,
        path: Vec::new(),
        ancestors: Vec::new(),
        json: String::new(),
    };
    encoder.any(args.get_or_undefined(0))?;
    Ok(JsString::from(encoder.json).into())
}

enum Step {
    Index(u64),
    Field(JsString),
}

struct Encoder<'a> {
    name: JsString,
    /// Arguments are held to more, because a missing one changes what a call does, whereas refusing a result
    /// would hide the report of writes that have been made.
    is_args: bool,
    helpers: JsObject,
    context: &'a mut Context,
    path: Vec<Step>,
    ancestors: Vec<JsObject>,
    json: String,
}

impl Encoder<'_> {
    fn call(&mut self, helper: JsString, argument: JsValue) -> JsResult<JsValue> {
        let function = self.helpers.get(helper, self.context)?.to_object(self.context)?;
        function.call(&JsValue::undefined(), &[argument], self.context)
    }

    /// Throws an error that is made in JavaScript, so that its stack has the script's line.
    fn refuse(&mut self, what: &str) -> JsResult<()> {
        let mut message = self.name.to_std_string_lossy();
        for step in &self.path {
            let _ = match step {
                Step::Index(index) => write!(message, "[{index}]"),
                Step::Field(key) => write!(message, ".{}", key.to_std_string_lossy()),
            };
        }
        let message = JsString::from(format!("{message} {what}"));
        Err(JsError::from_opaque(self.call(js_string!("newError"), message.into())?))
    }

    fn write(&mut self, json: &str) -> JsResult<()> {
        self.json.push_str(json);
        Ok(())
    }

    fn any(&mut self, value: &JsValue) -> JsResult<()> {
        match value.variant() {
            JsVariant::String(text) => self.text(&text),
            JsVariant::Integer32(number) => self.write(&number.to_string()),
            JsVariant::Float64(number) => {
                let digits = value.to_string(self.context)?.to_std_string_lossy();
                self.number(number, &digits)
            }
            JsVariant::Boolean(is_true) => self.write(&is_true.to_string()),
            JsVariant::BigInt(number) => {
                let digits = number.to_string();
                if digits.parse::<i64>().is_err() && digits.parse::<u64>().is_err() {
                    return self.refuse("does not fit in 64 bits. Use a string.");
                }
                self.write(&digits)
            }
            JsVariant::Undefined if self.is_args => {
                self.refuse("is undefined. Check the field's name, or leave it out.")
            }
            JsVariant::Undefined | JsVariant::Null => self.write("null"),
            JsVariant::Symbol(_) => self.refuse("is a symbol, which JSON cannot hold."),
            JsVariant::Object(function) if function.is_callable() => self.unusual(&function),
            JsVariant::Object(object) => self.object(&object),
        }
    }

    fn text(&mut self, text: &JsString) -> JsResult<()> {
        let text = match text.to_std_string() {
            Ok(text) => text,
            Err(_) if self.is_args => {
                return self.refuse("has half of a character, as slice can leave.");
            }
            Err(_) => text.to_std_string_lossy(),
        };
        self.write(&serde_json::to_string(&text).map_err(JsError::from_rust)?)
    }

    fn number(&mut self, number: f64, digits: &str) -> JsResult<()> {
        if !number.is_finite() {
            let advice = "Check the names of the fields that it is computed from.";
            return self.refuse(&format!("is {digits}. {advice}"));
        }
        if number.abs() > MAX_SAFE_INTEGER && number.abs() < 2_f64.powi(64) {
            return self.refuse(
                "is too large for a number to hold exactly. Use a BigInt, such as 9007199254740993n.",
            );
        }
        self.write(digits)
    }

    fn object(&mut self, object: &JsObject) -> JsResult<()> {
        if self.ancestors.iter().any(|ancestor| JsObject::equals(ancestor, object)) {
            return self.refuse("contains itself.");
        }
        if self.ancestors.len() >= MAX_DEPTH {
            return self.refuse(&format!("is nested more than {MAX_DEPTH} deep."));
        }
        self.ancestors.push(object.clone());
        if object.is_array() {
            self.items(object.clone())?;
        } else if self.is_plain(object)? {
            let entries = self.entries(object)?;
            self.fields(entries)?;
        } else {
            self.unusual(object)?;
        }
        self.ancestors.pop();
        Ok(())
    }

    /// Whether the object is like a literal, and has none of the members to which `simplify` gives a meaning.
    fn is_plain(&mut self, object: &JsObject) -> JsResult<bool> {
        let plain = self.context.intrinsics().constructors().object().prototype();
        Ok(object.is_ordinary()
            && object.prototype().is_some_and(|prototype| JsObject::equals(&prototype, &plain))
            && !object.has_property(js_string!("toJSON"), self.context)?
            && !object.has_property(JsSymbol::to_string_tag(), self.context)?
            && !object.get(js_string!("next"), self.context)?.is_callable())
    }

    /// Does what `Object.entries` does.
    fn entries(&mut self, object: &JsObject) -> JsResult<Vec<(JsString, JsValue)>> {
        let mut entries = Vec::new();
        for key in object.own_property_keys(self.context)? {
            let name = match &key {
                PropertyKey::String(name) => name.clone(),
                PropertyKey::Index(index) => JsString::from(index.get().to_string()),
                PropertyKey::Symbol(_) => continue,
            };
            let property = object.borrow().properties().get(&key);
            if property.is_some_and(|property| property.enumerable() == Some(true)) {
                entries.push((name, object.get(key, self.context)?));
            }
        }
        Ok(entries)
    }

    fn unusual(&mut self, object: &JsObject) -> JsResult<()> {
        let simplified = self.call(js_string!("simplify"), object.clone().into())?;
        let (kind, content) = self.pair(&simplified)?;
        match kind.to_std_string_lossy().as_str() {
            "value" => self.any(&content),
            "items" => {
                let items = content.to_object(self.context)?;
                self.items(items)
            }
            "entries" => {
                let pairs = JsArray::from_object(content.to_object(self.context)?)?;
                let mut entries = Vec::new();
                for index in 0..pairs.length(self.context)? {
                    let pair = pairs.get(index, self.context)?;
                    entries.push(self.pair(&pair)?);
                }
                self.fields(entries)
            }
            _ => {
                let what = content.to_string(self.context)?.to_std_string_lossy();
                self.refuse(&what)
            }
        }
    }

    /// Reads an array of a string and a value.
    fn pair(&mut self, pair: &JsValue) -> JsResult<(JsString, JsValue)> {
        let pair = pair.to_object(self.context)?;
        Ok((pair.get(0, self.context)?.to_string(self.context)?, pair.get(1, self.context)?))
    }

    fn items(&mut self, array: JsObject) -> JsResult<()> {
        let array = JsArray::from_object(array)?;
        self.json.push('[');
        for index in 0..array.length(self.context)? {
            if index > 0 {
                self.json.push(',');
            }
            let item = array.get(index, self.context)?;
            self.child(Step::Index(index), &item)?;
        }
        self.write("]")
    }

    fn fields(&mut self, entries: Vec<(JsString, JsValue)>) -> JsResult<()> {
        self.json.push('{');
        let mut separator = "";
        for (key, value) in entries {
            let may_be_left_out = value.is_undefined() && self.is_args && self.path.is_empty();
            if may_be_left_out
                && self.call(js_string!("isPagingArgument"), key.clone().into())?.to_boolean()
            {
                continue;
            }
            self.json.push_str(separator);
            separator = ",";
            self.text(&key)?;
            self.json.push(':');
            self.child(Step::Field(key), &value)?;
        }
        self.write("}")
    }

    fn child(&mut self, step: Step, value: &JsValue) -> JsResult<()> {
        self.path.push(step);
        self.any(value)?;
        self.path.pop();
        Ok(())
    }
}
