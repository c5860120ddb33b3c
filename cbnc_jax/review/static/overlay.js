// A photo with its mask: dimmed outside it, and outlined.

const OUTLINE = [255, 214, 10, 255];
const SHADE = [0, 0, 0, 150];

async function load(address) {
  const image = new Image();
  image.src = address;
  await image.decode();
  return image;
}

function shade(mask) {
  const { width, height } = mask;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(mask, 0, 0);
  const grey = context.getImageData(0, 0, width, height).data;
  const shown = new ImageData(width, height);
  const pixels = new Uint32Array(shown.data.buffer);
  const [outline, outside] = new Uint32Array(Uint8Array.from([...OUTLINE, ...SHADE]).buffer);
  const reach = Math.max(1, Math.round(Math.max(width, height) / 700));
  const isOut = (x, y) => x >= 0 && x < width && grey[4 * (y * width + x)] < 128;
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      if (isOut(x, y)) pixels[y * width + x] = outside;
      else if (isOut(x - reach, y) || isOut(x + reach, y) || isOut(x, y - reach) || isOut(x, y + reach)) {
        pixels[y * width + x] = outline;
      }
    }
  }
  context.putImageData(shown, 0, 0);
  return context.canvas;
}

// The two layers to draw. The size is "small" or "large".
export async function layers(photo, size) {
  const addresses = [`photos/${photo.id}/${size}.jpg`, `photos/${photo.id}/${photo.mask}/${size}.png`];
  const [picture, mask] = await Promise.all(addresses.map(load));
  return [picture, shade(mask)];
}
