//! Names as English words.

/// Words that belong together, written with spaces between them.
#[derive(Clone, Copy)]
pub(super) struct Words(pub(super) &'static str);

impl<'de> serde::Deserialize<'de> for Words {
    /// Only the built-in vocabulary is read, and it is kept for good.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|words| Self(words.leak()))
    }
}

impl Words {
    pub(super) fn has(self, word: &str) -> bool {
        self.0.split_ascii_whitespace().any(|known| known == word)
    }

    pub(super) fn has_any(self, words: &[String]) -> bool {
        words.iter().any(|word| self.has(word))
    }

    pub(super) fn has_last(self, words: &[String]) -> bool {
        words.last().is_some_and(|word| self.has(word))
    }
}

/// The words of a name in any style: `getUserID`, `get_user_id` and `get.user-id` are all get, user, id.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words = Vec::<String>::new();
    let mut characters = name.chars().peekable();
    let mut previous = ' ';
    while let Some(character) = characters.next() {
        let ends_acronym =
            previous.is_uppercase() && characters.peek().is_some_and(|next| next.is_lowercase() && *next != 's');
        let starts_word =
            !previous.is_alphanumeric() || character.is_uppercase() && (!previous.is_uppercase() || ends_acronym);
        match words.last_mut() {
            _ if !character.is_alphanumeric() => {}
            Some(word) if !starts_word => word.extend(character.to_lowercase()),
            _ => words.push(character.to_lowercase().collect()),
        }
        previous = character;
    }
    words
}

/// A name without its style: `getUserID` and `get_user_id` are both `getuserid`.
pub(super) fn squashed(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The words of a name, each in the singular.
pub(super) fn stems(name: &str) -> Vec<String> {
    words(name).iter().map(|word| singular(word)).collect()
}

/// Also turns `updates` and `fetches` into their verbs.
pub(super) fn singular(word: &str) -> String {
    const UNCHANGED: Words = Words("alias canvas dns news series sms k8s aws ops tls gas");
    const DROP_ES: [&str; 7] = ["sses", "tches", "nches", "rches", "shes", "xes", "tuses"];
    let stem = match word.strip_suffix('s') {
        _ if word.len() < 3 || UNCHANGED.has(word) => word,
        _ if word != "skus" && ["ss", "us", "is"].iter().any(|end| word.ends_with(end)) => word,
        _ if DROP_ES.iter().any(|end| word.ends_with(end)) => &word[..word.len() - 2],
        Some(stem) if stem.ends_with("ie") && !Words("cookie movie tie").has(stem) => {
            return format!("{}y", &stem[..stem.len() - 2]);
        }
        stem => stem.unwrap_or(word),
    };
    stem.to_owned()
}

/// Whether two nouns are one, or are commonly used for one thing.
pub(super) fn are_synonyms(a: &str, b: &str) -> bool {
    const KIN: [Words; 7] = [
        Words("stock inventory quantity qty"),
        Words("payment charge bill pay debit capture"),
        Words("message email mail sms text notification notify"),
        Words("booking reservation appointment book reserve"),
        Words("config configuration setting"),
        Words("balance fund"),
        Words("shipment ship delivery deliver dispatch"),
    ];
    a == b || KIN.iter().any(|kin| kin.has(a) && kin.has(b))
}

pub(super) fn plural(word: &str) -> String {
    match word.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| word.ends_with(end)) => format!("{word}es"),
        _ => format!("{word}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_into_words_in_any_style() {
        for name in ["getUserID", "get_user_id", "Get.User-Id", "GET_USER_ID", "get__user id"] {
            assert_eq!(words(name), ["get", "user", "id"], "{name}");
        }
        assert_eq!(words("listHTTPRouteIDs"), ["list", "http", "route", "ids"]);
    }

    #[test]
    fn plurals_come_back_as_their_singulars() {
        for word in ["order", "policy", "key", "address", "branch", "box", "status", "cache", "sku", "id"] {
            assert_eq!((singular(word), singular(&plural(word))), (word.to_owned(), word.to_owned()));
        }
    }
}
