//! Fields that are private by their name, in any spelling: `apiKey`, `api_key` and `X-Api-Key` are one.

use super::Sort;

/// Too short, or too common, to trust at the end of a longer name: `shipping_pin`, `page_token`.
const SECRET_NAMES: [&str; 7] = ["token", "pin", "otp", "cvv", "cvc", "cvv2", "auth"];
const SECRET_ENDINGS: [&str; 24] = [
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "secret",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "signingkey",
    "securitycode",
    "accesstoken",
    "refreshtoken",
    "authtoken",
    "apitoken",
    "bearertoken",
    "sessiontoken",
    "securitytoken",
    "csrftoken",
    "bottoken",
];
const PERSONAL_ENDINGS: [(&str, Sort); 12] = [
    ("cardnumber", Sort::Card),
    ("phone", Sort::Phone),
    ("phonenumber", Sort::Phone),
    ("mobile", Sort::Phone),
    ("iban", Sort::Iban),
    ("ssn", Sort::Ssn),
    ("socialsecuritynumber", Sort::Ssn),
    ("passportnumber", Sort::Personal),
    ("nationalid", Sort::Personal),
    ("taxid", Sort::Personal),
    ("dateofbirth", Sort::Personal),
    ("birthdate", Sort::Personal),
];

pub(super) fn sort_of(name: &str) -> Option<Sort> {
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    if SECRET_NAMES.contains(&name.as_str()) || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return Some(Sort::Secret);
    }
    PERSONAL_ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, sort)| *sort)
}
