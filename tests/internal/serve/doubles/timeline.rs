//! A list of notes that is awkward to page through.

/// More than a page, at any vendor.
const CHATTER: usize = 130;

/// Other people's notes are newer than ours, so ours are listed last.
#[derive(Default)]
pub struct Timeline {
    pub ours: Vec<String>,
    chatter: Vec<String>,
}

impl Timeline {
    /// Gives the note's id, which is its place among ours.
    pub fn add(&mut self, note: &str) -> String {
        self.ours.push(note.into());
        (self.ours.len() - 1).to_string()
    }

    /// Somebody has quoted each of our notes, which does not make their note ours.
    pub fn add_chatter(&mut self) {
        let quotes = self.ours.iter().map(|note| format!("Is this right? {note}"));
        self.chatter = quotes.chain((0..CHATTER).map(|number| format!("Still looking ({number})"))).collect();
    }

    /// Every note's id and text.
    pub fn all(&self) -> Vec<(String, String)> {
        let theirs = self.chatter.iter().map(|note| ("theirs".to_owned(), note.clone()));
        theirs.chain(self.ours.iter().enumerate().map(|(id, note)| (id.to_string(), note.clone()))).collect()
    }

    /// A page, and the next one's cursor. If there are several pages, the second is empty.
    pub fn page(&self, cursor: Option<&str>, size: usize) -> (Vec<(String, String)>, Option<String>) {
        let mut pages: Vec<_> = self.all().chunks(size).map(Vec::from).collect();
        if pages.len() > 1 {
            pages.insert(1, Vec::new());
        }
        let number = cursor.map_or(0, |cursor| cursor.strip_prefix("page ").unwrap().parse().unwrap());
        let next = (number + 1 < pages.len()).then(|| format!("page {}", number + 1));
        (pages.into_iter().nth(number).unwrap_or_default(), next)
    }
}
