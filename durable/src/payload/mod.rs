//! Payloads as JSON text. What is written can be read back as the same value.

mod checked;

use std::any::type_name;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use self::checked::Checked;
use crate::error::Error;
use crate::limits::{MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH};

/// Stops at the first byte that exceeds a limit.
pub(crate) fn encode_payload(payload: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    let mut writer = LimitedWriter { json: Vec::with_capacity(64), ..LimitedWriter::default() };
    match serde_json::to_writer(&mut writer, &Checked(payload)) {
        Ok(()) => Ok(String::from_utf8(writer.json).expect("serde_json writes UTF-8")),
        Err(cause) => Err(writer.refusal.unwrap_or_else(|| {
            Error::Invalid(format!("the payload cannot be written as JSON: {cause}"))
        })),
    }
}

/// The error has the type and the position, and nothing of the value, which may be a secret.
pub(crate) fn decode_payload<P: DeserializeOwned>(json: &str) -> Result<P, String> {
    serde_json::from_str(json).map_err(|cause| {
        let (message, line, column) = (cause.to_string(), cause.line(), cause.column());
        let type_name = type_name::<P>();
        match cause.classify() {
            // A field's name comes from the type.
            Category::Data if message.starts_with("missing field `") => {
                format!("the payload does not fit the handler's type `{type_name}`: {message}")
            }
            Category::Data => format!(
                "the payload does not fit the handler's type `{type_name}` at line {line} column \
                 {column}"
            ),
            _ => format!("the payload cannot be read as `{type_name}`: {message}"),
        }
    })
}

/// Checks the text rather than the value, so that raw JSON is covered too.
#[derive(Default)]
struct LimitedWriter {
    json: Vec<u8>,
    depth: usize,
    position: Position,
    refusal: Option<Error>,
}

#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    OutsideString,
    InString,
    AfterBackslash,
}

impl LimitedWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let length = self.json.len() + bytes.len();
        if length > MAX_PAYLOAD_BYTES {
            return Err(Error::TooLarge {
                what: "payload",
                bytes: length,
                limit: MAX_PAYLOAD_BYTES,
            });
        }
        for byte in bytes {
            match (self.position, byte) {
                (Position::OutsideString, b'[' | b'{') if self.depth == MAX_PAYLOAD_DEPTH => {
                    return Err(Error::Invalid(format!(
                        "the payload nests arrays and objects more than {MAX_PAYLOAD_DEPTH} deep"
                    )));
                }
                (Position::OutsideString, b'[' | b'{') => self.depth += 1,
                (Position::OutsideString, b']' | b'}') => self.depth -= 1,
                (Position::OutsideString, b'"') | (Position::AfterBackslash, _) => {
                    self.position = Position::InString;
                }
                (Position::InString, b'"') => self.position = Position::OutsideString,
                (Position::InString, b'\\') => self.position = Position::AfterBackslash,
                _ => {}
            }
        }
        self.json.extend_from_slice(bytes);
        Ok(())
    }
}

impl io::Write for LimitedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(|refusal| {
            self.refusal = Some(refusal);
            io::ErrorKind::InvalidInput.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
