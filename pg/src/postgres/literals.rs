//! SQL with its values written in, for people and for tools that cannot send parameters.

use fencepost_core::storage::{Action, Value};

use super::{Schema, codec};

impl Schema {
    /// The SQL of [`render`](Self::render), with a literal in place of each parameter. Literals
    /// hold no braces or line breaks. If a value cannot be sent, the parameters are left as they are.
    pub fn render_with_values(&self, action: &Action) -> String {
        let sql = self.render(action);
        let Ok(arguments) = codec::arguments(action) else { return sql };
        let mut pieces = sql.split('$');
        let mut whole = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let argument = piece.split_once("::").and_then(|(number, rest)| {
                Some((arguments.get(number.parse::<usize>().ok()?.checked_sub(1)?)?, rest))
            });
            whole += &match argument {
                Some((values, rest)) => format!("{}::{rest}", literal(values)),
                None => format!("${piece}"),
            };
        }
        whole
    }
}

fn literal(argument: &codec::Argument) -> String {
    match argument {
        codec::Argument::Scalar(value) => scalar(value),
        codec::Argument::Array(values) => {
            format!("ARRAY[{}]", super::sql::list(values.iter().map(scalar)))
        }
    }
}

fn scalar(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number @ 0..) => number.to_string(),
        Value::Int(number) => format!("({number})"),
        Value::Time(time) if time.0 == i64::MAX => "'infinity'".into(),
        Value::Time(time) if time.0 == i64::MIN => "'-infinity'".into(),
        Value::Time(time) => {
            let (seconds, micros) = (time.0 / 1_000_000, time.0 % 1_000_000);
            format!("(to_timestamp({seconds}) + interval '{micros} us')")
        }
        Value::Id(id) => format!("'{id}'"),
        Value::Text(text) if text.chars().all(is_plain) => format!("'{text}'"),
        Value::Text(text) => {
            let escape = |c| if is_plain(c) { c.into() } else { format!("\\U{:08x}", c as u32) };
            format!("E'{}'", text.chars().map(escape).collect::<String>())
        }
        Value::Bytes(bytes) => {
            let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("decode('{digits}', 'hex')")
        }
    }
}

fn is_plain(letter: char) -> bool {
    matches!(letter, ' '..='~') && !matches!(letter, '\'' | '\\' | '{' | '}')
}
