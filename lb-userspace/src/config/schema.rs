//! The JSON Schema for editors. Its keys and their descriptions come from [`super::file`].

use std::{
    borrow::Cow,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};

use super::{
    Endpoint, PortRange,
    file::{File, Service},
    values::{Brief, Keyword, List, Number, Off, Optional, Scalar, Statuses},
};

/// In draft 7, which is the latest that all common editors know.
pub fn schema() -> String {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    format!("{:#}", settings.into_generator().into_root_schema_for::<File>().as_value())
}

/// The ways in which a single value may be written. `weir check` is stricter.
pub trait Spelling {
    fn schema() -> Schema;
}

/// JSON Schema's patterns have no flag for this.
fn in_any_case(word: &str) -> String {
    let either = |letter: char| match letter {
        '-' => "[-_]".to_owned(),
        _ => format!("[{letter}{}]", letter.to_ascii_uppercase()),
    };
    word.chars().map(either).collect()
}

/// Editors offer the `enum`, and the pattern lets other spellings pass.
impl<T: Keyword> Spelling for T {
    fn schema() -> Schema {
        let words: Vec<_> = T::WORDS.iter().map(|word| in_any_case(word)).collect();
        let offered = if T::WORDS.contains(&"true") {
            json_schema!({"type": "boolean"})
        } else {
            json_schema!({"enum": T::WORDS})
        };
        json_schema!({"anyOf": [offered, {"type": "string", "pattern": format!("^({})$", words.join("|"))}]})
    }
}

impl<const LEAST: u64, const MOST: u64> Spelling for Number<LEAST, MOST> {
    fn schema() -> Schema {
        json_schema!({"type": ["integer", "string"], "minimum": LEAST, "maximum": MOST, "pattern": "^ *[+]?[0-9_]+ *$"})
    }
}

impl<T: Spelling> Spelling for Optional<T> {
    fn schema() -> Schema {
        json_schema!({"anyOf": [T::schema(), Off::schema()]})
    }
}

macro_rules! spellings {
    ($($type:ty => $schema:tt)*) => {$(
        impl Spelling for $type {
            fn schema() -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

spellings! {
    String => {"type": ["string", "number", "boolean"], "minLength": 1}
    IpAddr => {"type": "string", "pattern": "^ *[0-9a-fA-F.:]+ *$"}
    IpNet => {"type": "string", "pattern": "^ *[0-9a-fA-F.:]+(/[0-9]+)? *$"}
    Endpoint => {"type": "string", "pattern": r"^ *[0-9a-fA-F.:\[\]]+ *$"}
    SocketAddr => {"type": "string", "pattern": ":[0-9]+ *$"}
    Duration => {"type": ["string", "integer"], "minimum": 0, "maximum": 0, "pattern": "^ *(0|[0-9].*[a-zA-Z]) *$"}
    Statuses => {"type": ["integer", "string"], "minimum": 100, "maximum": 599, "pattern": "^ *[1-5]([xX]{2}|[0-9]{2}( *- *[1-5][0-9]{2})?) *$"}
    PortRange => {"anyOf": [
        {"type": "integer", "minimum": 1, "maximum": 65_535},
        {"enum": ["any"]},
        {"type": "string", "pattern": format!("^ *([0-9]+( *- *[0-9]+)?|{}) *$", in_any_case("any"))},
    ]}
}

macro_rules! schemas {
    ($([$($bounds:tt)*] $type:ty => |$generator:pat_param| $schema:expr;)*) => {$(
        impl<$($bounds)*> JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

schemas! {
    [T: Spelling] Scalar<T> => |_| T::schema();
    [S: Spelling, L: JsonSchema] Brief<S, L> => |generator| {
        json_schema!({"anyOf": [S::schema(), generator.subschema_for::<L>()]})
    };
    [T: Spelling] List<Scalar<T>> => |_| {
        json_schema!({"anyOf": [{"type": "array", "items": T::schema()}, T::schema()]})
    };
    [S: Spelling, L: JsonSchema] List<Brief<S, L>> => |generator| {
        json_schema!({"anyOf": [generator.subschema_for::<Vec<Brief<S, L>>>(), S::schema()]})
    };
    [] List<Service> => |generator| generator.subschema_for::<Vec<Service>>();
}
