//! The comments, quotes and braces of one line.

pub enum Word {
    Open,
    Close,
    Text(String),
}

pub fn uncommented(line: &str) -> &str {
    let mut quote = None;
    let end = line.find(|letter| {
        match (quote, letter) {
            (None, '"' | '\'') => quote = Some(letter),
            (Some(open), _) if open == letter => quote = None,
            _ => {}
        }
        quote.is_none() && matches!(letter, '#' | '!')
    });
    line[..end.unwrap_or(line.len())].trim_end()
}

pub fn words(line: &str) -> Vec<Word> {
    let mut words = Vec::new();
    let mut letters = line.chars().peekable();
    while let Some(&first) = letters.peek() {
        if first.is_whitespace() || matches!(first, '{' | '}') {
            letters.next();
            words.extend(
                (first == '{').then_some(Word::Open).or((first == '}').then_some(Word::Close)),
            );
            continue;
        }
        let (mut word, mut quote) = (String::new(), None);
        // Braces within a word are its own, as in a parameter that is not defined.
        let mut is_braced = false;
        while let Some(letter) = letters.next_if(|&it| {
            quote.is_some()
                || !(it.is_whitespace()
                    || it == '{' && !word.ends_with('$')
                    || it == '}' && !is_braced)
        }) {
            is_braced = letter == '{' || is_braced && letter != '}';
            match (quote, letter) {
                (None, '"' | '\'') => quote = Some(letter),
                (Some(open), _) if open == letter => quote = None,
                (Some(_), '\\') => {
                    word.extend(letters.next_if(|it| "\"'\\".contains(*it)).or(Some('\\')));
                }
                _ => word.push(letter),
            }
        }
        words.push(Word::Text(word));
    }
    words
}
