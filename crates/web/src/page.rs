use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(crate) const STYLE: &str = include_str!("../assets/style.css");
pub(crate) const SCRIPT: &str = include_str!("../assets/live.js");
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
                    %3Crect width='16' height='16' rx='4' fill='%230b6e75'/%3E\
                    %3Cpath d='M4 8.5l3 3 5-6' fill='none' stroke='%23fff' stroke-width='2'/%3E%3C/svg%3E";

/// A page that `is_live` fetches itself again every other second, and changes only what differs.
pub fn page(title: &str, is_live: bool, content: Markup) -> Markup {
    let head = html! {
        link rel="stylesheet" href="/style.css";
        @if is_live { script type="module" src="/live.js" {} }
    };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header { a.brand href="/" { img src=(ICON) alt="" width="20" height="20"; "cartage" } span #link role="status" {} }
        main #main { (content) }
    };
    document(title, head, body)
}

/// A page that needs no other file, and runs no script.
pub fn standalone_page(title: &str, content: Markup) -> Markup {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
        style { (PreEscaped(STYLE)) }
    };
    document(title, head, html! { main.standalone { (content) } })
}

fn document(title: &str, head: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · cartage" }
                link rel="icon" href=(ICON);
                (head)
            }
            body { (body) }
        }
    }
}

/// In UTC, so that everyone who looks at a fleet reads the same.
pub fn time(seconds: i64) -> Markup {
    let moment = jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX);
    html! { time datetime=(moment) { (moment.strftime("%-d %b %Y, %H:%M UTC")) } }
}
