//! The address at which a person can see a span.

use serde::Deserialize;

use crate::vendors::http::BaseUrl;

/// A URL with `{trace_id}`, `{span_id}` or `{project_id}` in it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct LinkTemplate(String);

impl LinkTemplate {
    /// `rest` below a source's address.
    pub(super) fn below(url: &BaseUrl, rest: &str) -> Option<Self> {
        let url = url.join(&[])?;
        Some(Self(format!("{}/{rest}", url[..url::Position::AfterPath].trim_end_matches('/'))))
    }

    pub(super) fn at(host: &str, rest: &str) -> Self {
        Self(format!("https://{host}/{rest}"))
    }

    /// `None` if an id is missing, or holds anything that could mean more than itself in a URL or a query.
    pub fn fill(&self, trace_id: &str, span_id: &str, project_id: Option<&str>) -> Option<String> {
        let ids = [("{trace_id}", Some(trace_id)), ("{span_id}", Some(span_id)), ("{project_id}", project_id)];
        ids.into_iter().filter(|(name, _)| self.0.contains(name)).try_fold(self.0.clone(), |url, (name, id)| {
            Some(
                url.replace(name, id.filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))?),
            )
        })
    }
}

impl TryFrom<String> for LinkTemplate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = text.parse::<BaseUrl>().is_ok() && (text.contains("{trace_id}") || text.contains("{span_id}"));
        is_valid.then_some(Self(text)).ok_or("expected an http or https URL with {trace_id} or {span_id} in it")
    }
}

#[cfg(test)]
mod tests {
    use crate::vendors::sources::Settings;

    fn link(keys: &str, span_id: &str) -> Option<String> {
        toml::from_str::<Settings>(keys).unwrap().link()?.1.fill("T", span_id, Some("P"))
    }

    #[test]
    fn each_store_links_to_its_own_interface() {
        let datadog = "api_key = 'a'\napplication_key = 'b'\ntype = 'datadog";
        for (keys, expected) in [
            ("type = 'phoenix'\nurl = 'https://px.test/s/shop/v1'", "https://px.test/s/shop/redirects/spans/S"),
            ("type = 'langsmith'\ntoken = 'a'", "https://smith.langchain.com/o/-/projects/p/P/r/S"),
            ("type = 'langsmith'\ntoken = 'a'\nurl = 'https://ls.test/api/v1'", "https://ls.test/o/-/projects/p/P/r/S"),
            (&format!("{datadog}_apm'"), "https://app.datadoghq.com/apm/trace/T?spanID=S"),
            (
                &format!("{datadog}_llm'\nurl = 'https://api.us5.datadoghq.com'"),
                "https://us5.datadoghq.com/llm/traces/trace/T?spanId=S",
            ),
            ("type = 'tempo'\nurl = 'http://tempo'\nlink = 'https://ui.test/{trace_id}'", "https://ui.test/T"),
        ] {
            assert_eq!(link(keys, "S").unwrap(), expected);
        }
        let explore = link("type = 'tempo'\nurl = 'https://g.test'\ndatasource = 'D'", "S").unwrap();
        assert!(
            explore.starts_with("https://g.test/explore?") && explore.contains("%22query%22%3A%22T%22"),
            "{explore}"
        );
    }

    #[test]
    fn there_is_no_link_without_an_interface_or_with_an_odd_id() {
        assert_eq!(link("type = 'tempo'\nurl = 'http://tempo'", "S"), None);
        assert_eq!(link("type = 'phoenix'\nurl = 'http://px'", "../\"x"), None);
    }
}
