"""The built-in styles. Each has an example, which steers a model more than a description does."""

from typing import NamedTuple


class Style(NamedTuple):
    description: str
    examples: tuple[str, ...] = ()


NO_STYLE = "none"

BUILT_IN_STYLES = {
    "formal": Style(
        "formal, courteous and official",
        (
            "We regret that the arrangement cannot be continued, and we should be grateful if you"
            " would confirm your intentions at the earliest opportunity. Further particulars shall"
            " be provided upon request.",
        ),
    ),
    "casual": Style(
        "casual, chatty and laid-back",
        (
            "Okay, so it's kind of a mess, but honestly I don't really mind. We just messed around"
            " with a bunch of stuff and, yeah, it turned out pretty cool. No big deal!",
        ),
    ),
    "concise": Style(
        "concise, terse and clipped",
        ("It works. Costs fell. Two faults remain, both minor. Fix them first. Then ship.",),
    ),
    "technical": Style(
        "technical, exact and detailed",
        (
            "Each component is configured with a fixed threshold and monitored at regular"
            " intervals. If the measured input exceeds the specified tolerance, the system triggers"
            " a reset, which reduces latency and increases throughput.",
        ),
    ),
    "academic": Style(
        "academic, scholarly and analytical",
        (
            "These findings suggest that the phenomenon is mediated, at least in part, by"
            " contextual factors. Although prior studies have emphasized individual variation, the"
            " empirical evidence remains inconclusive and warrants further investigation.",
        ),
    ),
    "friendly": Style(
        "friendly, warm and encouraging",
        (
            "We're so glad you're here! Don't worry if it feels new at first, because we're always"
            " happy to help you along. Thank you for being part of this, and have a lovely day!",
        ),
    ),
    "marketing": Style(
        "enthusiastic, persuasive advertising",
        (
            "Discover the effortless way to get more from every day! With stunning design and"
            " unbeatable value, it's the ultimate experience you've been waiting for. Try it today"
            " and unlock your full potential!",
        ),
    ),
    "plain": Style(
        "plain, simple and easy to read",
        (
            "You can ask us for help. It is free. Tell us what you need, and we will tell you what"
            " to do next. Most people get an answer in a few days.",
        ),
    ),
}
