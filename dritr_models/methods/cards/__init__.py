"""Short rules and scorecards: any method under the edits AtMost and IntegerPoints."""
