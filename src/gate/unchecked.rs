//! Why a write passed without the whole check.

/// Its name is in logs, metrics and spans.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Unchecked {
    GuessedRead,
    GuessedBlind,
    PartialRead,
    AmbiguousRead,
    NeverRead,
    NoReader,
    ReadUnavailable,
    UnansweredWrite,
    UnknownEffect,
}

impl Unchecked {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::GuessedRead => {
                "its read is not known to be safe to repeat, so a change from outside the gate would be missed; \
                 declare the read in a manifest, or give it readOnlyHint"
            }
            Self::GuessedBlind => "it is only guessed to need no read; describe the tool in a manifest",
            Self::PartialRead => "only a part was read, so a change to the rest from outside the gate would be missed",
            Self::AmbiguousRead => {
                "its read is unchanged, but may be an error that the server did not mark; set failed_when in a manifest"
            }
            Self::NeverRead => "the agent has not read it, so a change from outside the gate would be missed",
            Self::NoReader => "the server has no tool that reads it",
            Self::ReadUnavailable => "the gate could not read it",
            Self::UnansweredWrite => "an earlier write to it was never answered, and may still take effect",
            Self::UnknownEffect => "what it changes is not known; describe the tool in a manifest",
        }
    }
}
