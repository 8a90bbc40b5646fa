//! Keeps users' text from controlling the operator's terminal.

/// Replaces C0, DEL, C1, line separators and bidirectional controls with `\uXXXX`.
///
/// That is JSON's syntax, so compact JSON text keeps its value.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let changes_layout = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if character.is_control() || changes_layout {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
