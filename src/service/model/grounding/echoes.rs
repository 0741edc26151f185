//! Tells prose that only repeats what its model was told.

use foldhash::HashSet;

/// This many words in a row are a quotation, and no longer a turn of phrase.
const QUOTATION_WORDS: usize = 4;
/// Anything shorter is too common to have been copied.
const SHORTEST_ECHO: usize = 3;
/// The share of quoted words from which prose adds nothing.
const ECHO_SHARE: f64 = 0.8;

/// The words of `text` in lower case, without punctuation.
pub(in crate::service::model) fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Texts that an answer must not hand back.
#[derive(Default)]
pub(super) struct Echoes(HashSet<Vec<String>>);

impl Echoes {
    pub fn learn(&mut self, text: &str) {
        let words = words(text);
        for length in SHORTEST_ECHO..=QUOTATION_WORDS {
            self.0.extend(words.windows(length).map(<[String]>::to_vec));
        }
    }

    /// Whether nearly all of `prose` is made of quotations.
    pub fn is_echo(&self, prose: &str) -> bool {
        let words = words(prose);
        if words.len() < SHORTEST_ECHO {
            return false;
        }
        let length = words.len().min(QUOTATION_WORDS);
        let mut is_quoted = vec![false; words.len()];
        for (start, run) in words.windows(length).enumerate() {
            if self.0.contains(run) {
                is_quoted[start..start + length].fill(true);
            }
        }
        let quoted = is_quoted.iter().filter(|is_quoted| **is_quoted).count();
        quoted as f64 >= ECHO_SHARE * words.len() as f64
    }
}
