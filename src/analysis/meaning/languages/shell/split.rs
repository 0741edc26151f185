//! A command line as its simple commands. `shlex` reads their words, but knows no operators.

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    /// Its words, without redirections.
    Command(Vec<String>),
    /// A subshell starts or ends.
    Open,
    Close,
    /// Text that is not followed, such as a here-document and all after it.
    Opaque,
}

pub(super) fn pieces(line: &str) -> Vec<Piece> {
    let bytes = line.as_bytes();
    let (mut pieces, mut start, mut quote, mut escaped) = (Vec::new(), 0, None, false);
    for (at, &byte) in bytes.iter().enumerate() {
        match byte {
            _ if at < start => {}
            _ if escaped => escaped = false,
            b'\\' if quote != Some(b'\'') => escaped = true,
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_some() => {}
            b'\'' | b'"' => quote = Some(byte),
            b'#' if at == start || bytes[at - 1] == b' ' => {
                pieces.extend(command(&line[start..at]));
                start = line[at..].find('\n').map_or(line.len(), |end| at + end);
            }
            b'<' if line[at..].starts_with("<<") => {
                pieces.extend(command(&line[start..at]).into_iter().chain([Piece::Opaque]));
                return pieces;
            }
            b'&' if line[..at].ends_with('>') => {}
            b';' | b'&' | b'|' | b'\n' | b'(' | b')' => {
                pieces.extend(command(&line[start..at]));
                pieces.extend((byte == b'(').then_some(Piece::Open).or((byte == b')').then_some(Piece::Close)));
                start = at + 1;
            }
            _ => {}
        }
    }
    pieces.extend(command(&line[start..]));
    pieces
}

/// The words up to any redirection, or any quote that is never closed.
fn command(text: &str) -> Option<Piece> {
    let is_redirection = |word: &String| word.trim_start_matches(['1', '2']).starts_with(['>', '<']);
    let words: Vec<String> = shlex::Shlex::new(text).take_while(|word| !is_redirection(word)).collect();
    if words.is_empty() { (!text.trim().is_empty()).then_some(Piece::Opaque) } else { Some(Piece::Command(words)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_split_commands_unless_they_are_quoted() {
        let shown = |piece| match piece {
            Piece::Command(words) => words.join(","),
            other => format!("{other:?}"),
        };
        for (line, expected) in [
            ("a b && c; d | e", "a,b c d e"),
            ("git commit -m 'x; git reset --hard'", "git,commit,-m,x; git reset --hard"),
            ("(cd é && b) 2>&1 || c >out", "Open cd,é b Close Opaque c"),
            ("a # it's; b\nc", "a c"),
            ("cat > f <<EOF\ngit reset --hard\nEOF", "cat Opaque"),
            ("a \"never closed", "a"),
        ] {
            assert_eq!(pieces(line).into_iter().map(shown).collect::<Vec<_>>().join(" "), expected, "{line}");
        }
    }
}
