"""The review page, for Jinja. It lies in a module, so that a packed bundle carries it like the rest."""

TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="tomobundles">
<meta name="viewport" content="width=device-width">
<title>{{ title }}</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; margin: 1.5em; color: #1b1f24; background: white }
h1 { font-size: 1.4em; margin: 0 } p { margin: .3em 0 }
table { border-collapse: collapse; width: 100%; margin-top: 1em }
th { position: sticky; top: 0; background: #e9edf1; padding: 0; text-align: left }
th button { all: unset; display: block; padding: .5em; cursor: pointer }
th button:focus-visible { outline: 2px solid #0a58ca }
th[aria-sort=ascending] button::after { content: " ▲" } th[aria-sort=descending] button::after { content: " ▼" }
td { padding: .5em; border-bottom: 1px solid #d0d7de; vertical-align: top }
td:first-child { overflow-wrap: anywhere; min-width: 16em }
img { display: block; width: 540px; height: 400px; object-fit: contain; object-position: top; background: black }
small { display: block; color: #57606a }
.urgency0 { background: #ffe8e6 } .urgency1 { background: #fff6d6 } .urgency3 { color: #57606a }
svg { font-size: 12px } rect { fill: #3b74b8 }
</style>
<h1>{{ title }}</h1>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}
{% if bars %}
<svg width="500" height="125" role="img" aria-label="Histogram of {{ main[0] }}">
{% for bar in bars %}
<rect x="{{ 10 + 20 * loop.index0 }}" y="{{ 100 - 80 * bar.share }}"
 width="19" height="{{ 80 * bar.share + 0.5 }}"><title>
{{- bar.count }} from {{ bar.low | shown }} to {{ bar.high | shown }}</title></rect>
{% endfor %}
<text x="10" y="12">The tallest bar has {{ bars | map(attribute="count") | max }} of the cases</text>
<text x="10" y="118">{{ bars[0].low | shown }}</text>
<text x="250" y="118" text-anchor="middle">{{ main[0] }}</text>
<text x="490" y="118" text-anchor="end">{{ bars[-1].high | shown }}</text>
</svg>
{% endif %}
<table>
<thead><tr>
{% for heading in ["case", "status"] + main | list %}
<th><button>{{ heading | replace("_", " ") }}</button></th>
{% endfor %}
<th>preview</th>
</tr></thead>
<tbody>
{% for case in cases %}
<tr class="urgency{{ case | urgency }}">
<td data-key="{{ case.output or case.input }}"><b>{{ case.output or case.input }}</b>
{% for line in [case.message] + case.warnings if line %}<p>{{ line }}</p>{% endfor %}
{% if case.output %}<small>from {{ case.input }}</small>{% endif %}
{% for facts in [case.identifiers, case.series, case.measurements] if facts %}
<small>{% for name, value in facts.items() if name not in main and value not in (none, "") %}
{{ name | replace("_", " ") }} {{ value | shown }}{{ ", " if not loop.last }}{% endfor %}</small>
{% endfor %}
</td>
<td data-key="{{ case | urgency }}">{{ case.status }}{{ ", warned" if case.warnings }}</td>
{% for name in main %}
{% set value = case.measurements.get(name) %}
<td data-key="{{ '' if value is none else value | float }}">{{ value | shown }}</td>
{% endfor %}
<td>{% if case.preview %}
<a href="{{ case.preview | link }}"><img src="{{ case.preview | link }}" loading="lazy" alt="preview"></a>
{% endif %}</td>
</tr>
{% endfor %}
</tbody>
</table>
<script>
const body = document.querySelector("tbody"), order = new Intl.Collator(undefined, {numeric: true});
for (const button of document.querySelectorAll("th button")) button.onclick = () => {
  const heading = button.parentNode, column = heading.cellIndex, sign = heading.ariaSort == "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...body.rows].map(row => [row.cells[column].dataset.key, row]);
  rows.sort(([a], [b]) => (a == "") - (b == "") || sign * (column ? a - b : order.compare(a, b)));
  body.replaceChildren(...rows.map(([, row]) => row));
};
</script>
</html>
"""
