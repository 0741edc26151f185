//! The templates, and the fence that keeps trace text from passing for instructions.

use std::path::{Path, PathBuf};
use std::{fs, io};

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::json;
use sha2::{Digest, Sha256};
use strum::IntoEnumIterator;

use super::schema::{self, Schema};

/// What a model is asked for. Each has a system template and a user template.
#[derive(Clone, Copy, strum::EnumIter)]
pub(super) enum Purpose {
    Race,
    Summary,
    Merge,
    Intent,
    Detect,
    Tools,
}

macro_rules! built_in {
    ($name:literal) => {
        [built_in!($name, "-system.j2"), built_in!($name, "-user.j2")]
    };
    ($name:literal, $end:literal) => {
        (concat!($name, $end), include_str!(concat!("../../../prompts/", $name, $end)))
    };
}

impl Purpose {
    fn built_in(self) -> [(&'static str, &'static str); 2] {
        match self {
            Self::Race => built_in!("race"),
            Self::Summary => built_in!("summary"),
            Self::Merge => built_in!("merge"),
            Self::Intent => built_in!("intent"),
            Self::Detect => built_in!("detect"),
            Self::Tools => built_in!("tools"),
        }
    }

    pub fn schema(self) -> &'static Schema {
        match self {
            Self::Race => &schema::RACE,
            Self::Summary => &schema::SUMMARY,
            Self::Merge => &schema::MERGE,
            Self::Intent => &schema::INTENT,
            Self::Detect => &schema::DETECT,
            Self::Tools => &schema::TOOLS,
        }
    }
}

const MAX_TEMPLATE_BYTES: u64 = 64 << 10;

/// Tokenisers differ. JSON full of ids comes near this, and prose takes fewer tokens than it predicts.
pub(super) const BYTES_PER_TOKEN: usize = 3;

/// Why a folder of prompts cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    /// A template cannot be read.
    #[error("{path}: {1}", path = .0.display())]
    Unreadable(PathBuf, io::Error),
    /// The folder replaces nothing, which is likelier a mistake than intended.
    #[error("{} holds neither race-system.j2 nor any other of the templates; add one, or remove `prompts`", .0.display())]
    NoTemplates(PathBuf),
    /// A template does not parse, or uses a variable that does not exist.
    #[error("a prompt is not valid: {0}; its variables are evidence, schema and errors")]
    Invalid(#[from] minijinja::Error),
    /// The model would have nothing to explain.
    #[error("the prompts never show the evidence; put {{{{ evidence }}}} in {0}")]
    NoEvidence(&'static str),
}

pub(super) struct Templates {
    environment: Environment<'static>,
    purpose: Purpose,
    /// The version declared on the system template's first line, and a digest that shows any edit.
    pub version: String,
}

pub(super) struct Prompt {
    pub system: String,
    pub user: String,
}

impl Prompt {
    pub fn tokens(&self) -> u32 {
        tokens_in(&self.system).saturating_add(tokens_in(&self.user))
    }
}

impl Templates {
    /// Takes each template from `folder` if it is there, and tries them so that a fault shows at start-up.
    pub fn load_all(folder: Option<&Path>) -> Result<Vec<Self>, PromptError> {
        let mut names = Purpose::iter().flat_map(Purpose::built_in).map(|(name, _)| name);
        if let Some(folder) = folder.filter(|folder| !names.any(|name| folder.join(name).exists())) {
            return Err(PromptError::NoTemplates(folder.to_owned()));
        }
        Purpose::iter().map(|purpose| Self::load(purpose, folder)).collect()
    }

    fn load(purpose: Purpose, folder: Option<&Path>) -> Result<Self, PromptError> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        let (mut declared, mut digest) = (None, Sha256::new());
        for (name, built_in) in purpose.built_in() {
            let source = match folder.map(|folder| folder.join(name)).filter(|path| path.exists()) {
                Some(path) => read(&path).map_err(|error| PromptError::Unreadable(path, error))?,
                None => built_in.to_owned(),
            };
            declared.get_or_insert_with(|| declared_version(&source).unwrap_or("custom").to_owned());
            digest.update(&source);
            environment.add_template_owned(name, source)?;
        }
        let version = format!("{}+{}", declared.unwrap_or_default(), hex::encode(&digest.finalize()[..4]));
        let templates = Self { environment, purpose, version };
        for errors in [&[][..], &["a trial error".to_owned()]] {
            let Prompt { system, user } = templates.render("a trial finding", errors)?;
            if !(system + &user).contains("a trial finding") {
                return Err(PromptError::NoEvidence(purpose.built_in()[1].0));
            }
        }
        Ok(templates)
    }

    /// The fence is put on here, so that no template can leave it off.
    pub fn render(&self, evidence_json: &str, errors: &[String]) -> Result<Prompt, PromptError> {
        let variables = json!({
            "evidence": format!("<evidence>\n{}\n</evidence>", without_tags(evidence_json)),
            "schema": self.purpose.schema().wire.to_string(),
            "errors": errors.iter().map(|error| without_tags(error)).collect::<Vec<_>>(),
        });
        let render = |name| self.environment.get_template(name)?.render(Serde(&variables));
        let [(system, _), (user, _)] = self.purpose.built_in();
        Ok(Prompt { system: render(system)?, user: render(user)? })
    }
}

/// The same JSON with no angle brackets, so that nothing in it can close the fence or open another.
pub(super) fn without_tags(json: &str) -> String {
    json.replace('<', r"\u003c").replace('>', r"\u003e")
}

/// An estimate, on the high side.
pub(super) fn tokens_in(text: &str) -> u32 {
    u32::try_from(text.len().div_ceil(BYTES_PER_TOKEN)).unwrap_or(u32::MAX)
}

fn read(path: &Path) -> io::Result<String> {
    if fs::metadata(path)?.len() > MAX_TEMPLATE_BYTES {
        return Err(io::Error::other(format!("a prompt may have at most {MAX_TEMPLATE_BYTES} bytes")));
    }
    Ok(crate::analysis::trace::text::decode(&fs::read(path)?).map_err(io::Error::other)?.into_owned())
}

fn declared_version(source: &str) -> Option<&str> {
    source.strip_prefix("{# version:")?.split_whitespace().next()
}
