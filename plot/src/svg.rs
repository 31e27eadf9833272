use crate::color::Color;
use crate::page::{Page, Shape};

fn ink(attribute: &str, Color(rgb, opacity): Color) -> String {
    let faded = if opacity < 1.0 { format!(" opacity=\"{opacity}\"") } else { String::new() };
    format!("{attribute}=\"#{rgb:06x}\"{faded}")
}

fn element(shape: &Shape) -> String {
    match shape {
        Shape::Fill(area, color) => {
            format!(
                "<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" {}/>\n",
                area.x,
                area.y,
                area.width,
                area.height,
                ink("fill", *color)
            )
        }
        Shape::Line(points, width, color) => {
            let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
            format!(
                "<polyline points=\"{}\" fill=\"none\" stroke-width=\"{width}\" {}/>\n",
                points.join(" "),
                ink("stroke", *color)
            )
        }
        Shape::Dot((x, y), radius, color) => format!(
            "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\" {}/>\n",
            ink("fill", *color)
        ),
        // The length is fixed, so that a viewer with another font keeps labels apart too.
        Shape::Text(area, text, style) => format!(
            "<text x=\"{}\" y=\"{:.1}\" textLength=\"{:.1}\" font-size=\"{}\"{} {}>{}</text>\n",
            area.x,
            area.y + 0.8 * area.height,
            area.width,
            style.size,
            if style.bold { " font-weight=\"bold\"" } else { "" },
            ink("fill", style.color),
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        ),
    }
}

pub fn render(page: &Page) -> String {
    let Page { width, height, shapes } = page;
    let elements: String = shapes.iter().map(element).collect();
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"DejaVu Sans, Verdana, sans-serif\" stroke-linejoin=\"round\" stroke-linecap=\"round\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{elements}</svg>\n"
    )
}
